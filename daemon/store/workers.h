/* The threads of a store, and a queue of jobs for each kind of them. Without threads the owner does
 * the same work one step at a time, which is how a start, a stop and the simulator run. */
#ifndef STORE_WORKERS_H
#define STORE_WORKERS_H

#include "base/error.h"
#include "base/list.h"

#define WRITER_THREADS 4

enum worker {
    WORKER_WRITE,  /* puts uploads on the disk */
    WORKER_COMMIT, /* owns the catalog, the manifest, the superblock and every sync */
    WORKER_BUILD,  /* makes headers */
    WORKER_READ,   /* serves `read` and `verify` */
    WORKER_KINDS,
    WORKER_NONE = WORKER_KINDS, /* the owner */
};

/* The first member of whatever a worker is to do. */
struct job {
    struct link link;
    void (*run)(struct job *job);
};

/* What the commit thread does in place of one job after another. */
struct commit_work {
    bool (*step)(void *context);           /* false if there was nothing to do */
    double (*idle_seconds)(void *context); /* until a step is due of itself, or INFINITY */
    void *context;
};

struct workers *workers_new(void);
void workers_free(struct workers *workers);
void workers_set_commit_work(struct workers *workers, struct commit_work work);

int workers_start(struct workers *workers, struct error *err);
/* Ends the threads, which leave their queues as they are. */
void workers_stop(struct workers *workers);
/* Both are for when there are no threads. The second steps until every worker is idle. */
bool workers_step(struct workers *workers, enum worker worker);
void workers_drain(struct workers *workers);

/* For any thread. The second has the commit thread take a step. */
void workers_push(struct workers *workers, enum worker worker, struct job *job);
void workers_nudge_commit(struct workers *workers);
/* Appends the jobs that are queued for the commit thread to a list. */
void workers_take_commit_jobs(struct workers *workers, struct link *jobs);

/* Whether this thread is doing that worker's work, for assertions. */
bool worker_is(enum worker worker);
/* Has this thread stand in for a worker whose threads do not run. Returns what it was before. */
enum worker worker_become(enum worker worker);

#endif
