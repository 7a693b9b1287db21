/* A command's connection to the daemon of a store. */
#ifndef CTL_SESSION_H
#define CTL_SESSION_H

#include "client/c/client.h"
#include "client/ctl/command.h"

/* What to do when no daemon serves the store. */
enum session_mode {
    SESSION_RUNNING, /* fail with ERROR_UNAVAILABLE */
    SESSION_START,   /* start a private daemon, if the store exists */
    SESSION_REPAIR,  /* the same, and have it rebuild a damaged header */
    SESSION_CREATE,  /* start a private daemon, which may create the store; and be a producer */
    SESSION_QUIET,   /* as SESSION_RUNNING, but print no notices */
};

struct session {
    h5writer *client;
};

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

/* A whole command that is one request: opens, asks, closes, and prints the reply as JSON or
 * through `print`. Takes over the reference to `request`. */
int session_run(const struct invocation *call, json_t *request, void (*print)(const json_t *reply),
                struct error *err);

/* The path or address that session_open would choose. The caller frees it. */
int session_target(const struct invocation *call, char **target, struct error *err);
/* A command to copy that reaches the same daemon as this one did. The caller frees it. */
char *session_command(const struct invocation *call, const char *words);
/* Hangs up without making the daemon publish, and without waiting for it. */
void session_leave(struct session *session);

#endif
