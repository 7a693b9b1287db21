/* Work that waits for a disk, done on other threads so that the loop never does.
 *
 * Each errand under way has a thread, and may take megabytes. So only a few of each kind run at
 * once, and the others wait in order. But one that has taken over a second gives up its place, up
 * to a much higher limit. Files that hang, or are slow to open, thus hold up no others for long. */
#ifndef SERVER_ERRANDS_H
#define SERVER_ERRANDS_H

#include "base/list.h"
#include "daemon/server/loop.h"

struct errands;

enum errand_kind {
    ERRAND_RESOLVE, /* from a name to a path */
    ERRAND_OPEN,    /* opening a file, which may wait for its former owner, or closing a store */
    ERRAND_BATCH,   /* the requests for an open file that h5py writes */
    ERRAND_KINDS,
};

/* It lies within whatever it is for, and must stay there until it is done. */
struct errand {
    enum errand_kind kind;
    void (*run)(struct errand *errand);  /* on another thread */
    void (*done)(struct errand *errand); /* afterwards, on the loop's */

    struct link link, young; /* these are set when it starts */
    double began;
};

/* Starts the first thread. Whatever the result, call errands_free once the loop has ended. */
int errands_new(uv_loop_t *loop, struct errands **errands, struct error *err);
/* Takes NULL too. */
void errands_free(struct errands *errands);

void errands_start(struct errands *errands, struct errand *errand);
/* The loop calls it several times a second. */
void errands_tick(struct errands *errands);
bool errands_are_done(const struct errands *errands);

#endif
