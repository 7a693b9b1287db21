/* What the command line tells the server. */
#ifndef SERVER_SETTINGS_H
#define SERVER_SETTINGS_H

#include "base/memory.h"
#include "proto/address.h"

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

#endif
