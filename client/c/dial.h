/* Sockets and TLS sessions, set up for a channel. */
#ifndef CLIENT_DIAL_H
#define CLIENT_DIAL_H

#include "proto/address.h"
#include "proto/runtime.h"

#include <openssl/ssl.h>

/* Gives a connected, non-blocking socket. */
int dial_socket(const struct address *address, double timeout, int *fd, struct error *err);
/* The same, to this user's daemon of a store, wherever its runtime folder is. */
int dial_store(const struct runtime_entry *entry, double timeout, int *fd, struct error *err);
/* Whether a TCP peer's machine has answered nothing for so long, though it was asked again and
 * again. os_tcp_limit_wait would not do: it also ends a connection whose peer answers every probe
 * but has no room, as when its disk stalls. */
bool dial_has_vanished(int fd, double seconds);

/* Gives a session over two memory BIOs, before its handshake, that accepts only a certificate for
 * `host`. With a NULL `cafile` it trusts what the system trusts. */
int dial_tls(const char *host, const char *cafile, SSL **tls, struct error *err);
/* Explains why a handshake failed, and returns -1. */
int dial_tls_failure(const SSL *tls, struct error *err);

#endif
