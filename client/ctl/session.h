/* A command's connection to the daemon of a store. */
#ifndef CTL_SESSION_H
#define CTL_SESSION_H

#include "client/ctl/command.h"

/* What to do when no daemon serves the store. */
enum session_mode {
    SESSION_RUNNING, /* fail with ERROR_UNAVAILABLE */
    SESSION_START,   /* start a private daemon, if the store exists */
    SESSION_REPAIR,  /* the same, and have it rebuild a damaged header */
    SESSION_CREATE,  /* start a private daemon, which may create the store */
};

struct session;

/* Connects to the daemon of the store at `path`. If that is NULL, the command line and the
 * environment choose the daemon. Prints the daemon's notices. */
int session_open(const struct invocation *call, const char *path, enum session_mode mode,
                 struct session **session, struct error *err);
/* Sends a request of docs/protocol.md, taking over the reference, and waits for the reply. The
 * caller releases `*reply`. Prints the notices in it that are new. */
int session_request(struct session *session, json_t *request, json_t **reply, struct error *err);
/* What the daemon said in its greeting: "store", "pid", "notices" and more. */
const json_t *session_welcome(const struct session *session);
/* Waits until a daemon that served only this session has let go of the store. */
void session_close(struct session *session);

#endif
