/* How a command chooses its daemon, connects to it and parts from it. In between it uses the calls
 * of client/c/client.h. */
#ifndef CTL_SESSION_H
#define CTL_SESSION_H

#include "client/c/client.h"
#include "client/ctl/command.h"

/* What to do when no daemon serves the store. */
enum session_mode {
    SESSION_RUNNING, /* fail with ERROR_UNAVAILABLE */
    SESSION_START,   /* start a private daemon, if the store exists */
    SESSION_CREATE,  /* start a private daemon, which may create the store; and be a producer */
    SESSION_QUIET,   /* as SESSION_RUNNING, but print no notices */
    SESSION_FOLDER,  /* as SESSION_RUNNING, for a daemon that serves a folder */
};

/* The options of the commands that use a daemon. Ended by {0}. */
extern const struct command_option daemon_options[];

/* Connects to the daemon of the store at `path`. If that is NULL, the command line and the
 * environment choose the daemon. Each of the daemon's notices is printed once. */
int session_open(const struct invocation *call, const char *path, enum session_mode mode,
                 h5writer **client, struct error *err);
/* After session_open has failed with `err`: connects instead to a daemon whose files h5py writes,
 * if it is one. Then it clears the error, and otherwise it leaves it. */
int session_open_for_files(const struct invocation *call, h5writer **client, struct error *err);
/* Waits until a daemon that served only this client has let go of the store, and frees the
 * client, which may be NULL. To hang up without making the daemon publish, use client_free. */
void session_close(h5writer *client);

/* Opens with SESSION_START, sends one request, whose reference it takes over, and closes. The
 * caller releases `*reply`. */
int session_ask(const struct invocation *call, json_t *request, json_t **reply, struct error *err);
/* A whole command that is one request: session_ask, and then it prints the reply as JSON or
 * through `print`. */
int session_run(const struct invocation *call, json_t *request, void (*print)(const json_t *reply),
                struct error *err);

/* The path or address that session_open would choose. The caller frees it. */
int session_target(const struct invocation *call, char **target, struct error *err);
/* A command to copy that reaches the same daemon as this one did. The caller frees it. */
char *session_command(const struct invocation *call, const char *words);

#endif
