/* The sockets on which the process listens: made from the options, or inherited from systemd. */
#ifndef SERVER_LISTENERS_H
#define SERVER_LISTENERS_H

#include "daemon/server/loop.h"
#include "daemon/server/settings.h"

enum listener_kind {
    LISTEN_UNIX,
    LISTEN_TCP,
    LISTEN_TLS,
    LISTEN_METRICS,
};

/* Takes over an accepted socket, which does not block. */
typedef void listeners_callback(void *context, enum listener_kind kind, int fd);

struct listeners *listeners_new(const struct server_options *options, listeners_callback *accepted,
                                void *context);
void listeners_free(struct listeners *listeners);

/* Takes the sockets that systemd passed. */
int listeners_inherit(struct listeners *listeners, struct error *err);
/* Binds the addresses of the options, unless that has been done. */
int listeners_bind(struct listeners *listeners, struct error *err);
/* Binds the daemon's socket in the runtime folder. Only its `owner`, who holds the store's lock,
 * takes the name from a daemon that still answers there. */
int listeners_bind_runtime(struct listeners *listeners, char *path, bool owner, struct error *err);

/* Whether one of this kind was inherited, or is among the addresses of --listen. */
bool listeners_include(const struct listeners *listeners, enum listener_kind kind);
/* Their addresses, separated by spaces. The caller frees the text. */
char *listeners_addresses(const struct listeners *listeners);

/* Accepts on every socket. One that fails rests until the next call, so call it now and then. */
void listeners_accept(struct listeners *listeners, uv_loop_t *loop);
/* Closes the sockets, and removes the files of those that we made. */
void listeners_close(struct listeners *listeners);

#endif
