/* The daemon's side of docs/protocol.md: one thread, which is also the owner of the store. */
#ifndef SERVER_SERVER_H
#define SERVER_SERVER_H

#include "daemon/api/api.h"
#include "proto/address.h"
#include "proto/runtime.h"

#define DEFAULT_GREETING_TIMEOUT 5
#define DEFAULT_PEER_TIMEOUT 30

struct server_options {
    VEC(struct address) listen;
    struct address metrics; /* unused if it has no name */
    const char *token_file, *tls_cert, *tls_key;
    uint64_t memory;
    double greeting_timeout; /* seconds for a new connection to say who it is */
    double peer_timeout;     /* seconds for which a client may hold things up in silence */
    bool private;            /* stop when the last client has gone */
};

struct server;

/* Reads the token and the certificate, and takes the sockets that systemd passed. `options` and
 * `entry` must outlive the server. Whatever the result, the caller calls server_free. */
int server_new(const struct server_options *options, const struct runtime_entry *entry,
               struct server **server, struct error *err);
void server_free(struct server *server);

/* Binds the addresses of the options, unless that has been done. */
int server_listen(struct server *server, struct error *err);
/* Takes over the store, and listens, also in the runtime folder. On failure it closes the store. */
int server_start(struct server *server, struct store *store, struct error *err);
/* Where it listens, separated by spaces. The caller frees it. */
char *server_addresses(const struct server *server);
/* Serves until it is stopped or the store fails, and closes the store. */
int server_run(struct server *server, struct error *err);

#endif
