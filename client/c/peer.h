/* The daemon that a client talks to: how to reach and greet it, and what it has told us. */
#ifndef CLIENT_PEER_H
#define CLIENT_PEER_H

#include "client/c/channel.h"
#include "client/c/launch.h"

/* The id of a greeting or a ping. They change nothing, so they need no fresh serial. */
#define UNCOUNTED_ID 1

struct peer_options {
    const char *target;      /* an address, or the path of a store */
    enum launch_mode launch; /* also what a daemon with --root may do to open the file */
    const char *token;       /* NULL for $H5WRITERD_TOKEN */
    const char *cafile;
    const char *name;
    const char *language; /* of the daemon's advice: "shell", or NULL for C */
    bool observer;
    bool files; /* greet it for its files, and not for a store */
    double timeout;
};

struct peer;

/* Checks the options, and connects to nothing yet. Returns NULL on failure. */
struct peer *peer_new(const struct peer_options *options, struct error *err);
void peer_free(struct peer *peer);

/* Connects and greets, starting a private daemon if that is allowed and needed. From the second
 * time on, the daemon refuses unless it has the same store at the epoch that we know. */
int peer_connect(struct peer *peer, struct channel **channel, struct error *err);
/* For a client that has itself moved the store to a new epoch. */
void peer_set_epoch(struct peer *peer, json_t *epoch);

/* Fails unless the daemon has revision 1 of the protocol, without which it would silently ignore
 * the keys that `feature` needs. From then on the peer connects to no daemon without it.
 * `feature` is a literal that follows the word "cannot". */
int peer_require_revision(struct peer *peer, const char *feature, struct error *err);

/* The target as it was given, for messages. */
const char *peer_label(const struct peer *peer);
/* What the daemon said in its latest greeting: "store", "pid", "notices" and more. */
const json_t *peer_welcome(const struct peer *peer);
bool peer_is_private(const struct peer *peer);
/* Whether it serves the store as one of the files under its --root. */
bool peer_is_shared(const struct peer *peer);
/* Whether we would start a new one for a store on a shared file system, which may come back. */
bool peer_outlasts_storage(const struct peer *peer);
/* Whether it is reached through a Unix socket, and whether we started it. */
bool peer_is_local(const struct peer *peer);
bool peer_was_launched(const struct peer *peer);
/* Whether we greet it as an observer, and not as a producer. */
bool peer_is_observed(const struct peer *peer);

#endif
