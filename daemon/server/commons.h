/* What all the files of a server have in common. It is filled in once, before the loop runs. */
#ifndef SERVER_COMMONS_H
#define SERVER_COMMONS_H

#include "daemon/api/names.h"
#include "daemon/server/errands.h"
#include "daemon/server/settings.h"
#include "daemon/server/uploads.h"

/* What a client lets the opening of a store do. */
struct store_wish {
    bool create, overwrite;
    bool known; /* it has had the store open before */
};

struct store_opener {
    /* For any thread. */
    int (*open)(void *context, const char *path, struct store_wish wish, struct store **store,
                struct error *err);
    void *context;
};

struct commons {
    const struct server_options *options;
    struct root root;
    struct store_opener opener;
    char *addresses; /* where the daemon listens, separated by spaces */

    uv_loop_t *loop;
    uv_async_t *wake; /* has the loop take a turn */
    struct budget *budget;
    struct connections *connections;
    struct errands *errands;
    struct upload_pool *upload_pool;
    uint64_t *failures; /* how many stores were closed with an error */

    /* Takes a connection to the socket that one store under a --root has for itself. */
    void (*accept)(void *context, const char *name, int fd);
    void *accept_context;
};

#endif
