/* The daemon that a client talks to: how to reach and greet it, and what it has told us. */
#ifndef CLIENT_PEER_H
#define CLIENT_PEER_H

#include "client/c/launch.h"
#include "client/c/link.h"

struct peer_options {
    const char *target; /* an address, or the path of a store */
    enum launch_mode launch;
    const char *token; /* NULL for $H5WRITERD_TOKEN */
    const char *cafile;
    const char *name;
    bool observer;
    double timeout;
};

struct peer {
    char *label; /* for messages */
    struct address address;
    struct runtime_entry entry; /* zeroed unless the target is a path */
    enum launch_mode launch;
    bool launched; /* we started the daemon */
    char *token;
    char *cafile;
    double timeout;
    json_t *hello;   /* with the store and epoch that we know, once we do */
    json_t *welcome; /* the latest */
};

/* Call peer_clear whatever the result. */
int peer_init(struct peer *peer, const struct peer_options *options, struct error *err);
void peer_clear(struct peer *peer);

/* Connects and greets, starting a private daemon if that is allowed and needed. */
int peer_connect(struct peer *peer, struct link **link, struct error *err);
bool peer_is_private(const struct peer *peer);

#endif
