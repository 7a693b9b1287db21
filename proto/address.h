/* Addresses: unix:///path, tcp://host:port and tls://host:port, percent-encoded or not. */
#ifndef PROTO_ADDRESS_H
#define PROTO_ADDRESS_H

#include "base/error.h"

#include <netdb.h>
#include <stdbool.h>
#include <stdint.h>

enum address_kind {
    ADDRESS_UNIX,
    ADDRESS_TCP,
    ADDRESS_TLS,
};

struct address {
    enum address_kind kind;
    char *name; /* the socket's path, or the host without brackets */
    uint16_t port;
};

/* Whether `text` starts with a scheme, and so is not meant as the path of a store. */
bool address_has_scheme(const char *text);

/* On success the caller calls address_clear. */
int address_parse(const char *text, struct address *address, struct error *err);
/* The same for a client's target, which may go on to name a file: as /NAME after a port, or as
 * ?file=NAME after a socket. `*file` is that name, which the caller frees, or NULL. */
int address_parse_target(const char *text, struct address *address, char **file, struct error *err);
/* The same for a bare HOST:PORT, which gives a TCP address. */
int address_parse_host_port(const char *text, struct address *address, struct error *err);
void address_clear(struct address *address);

/* The percent-encoded form, which has no spaces. The caller frees it. */
char *address_format(const struct address *address);
/* The same with the name of a file. */
char *address_format_target(const struct address *address, const char *file);

/* Looks up a TCP or TLS address. The caller calls freeaddrinfo. */
int address_resolve(const struct address *address, struct addrinfo **found, struct error *err);

#endif
