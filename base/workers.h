/* The threads of a process, and the queues through which its files share them.
 *
 * Each file has a queue, which holds its jobs for every kind of worker. While a queue is attached,
 * the threads serve it, in turn with the others. While it is detached, no thread is in any of its
 * jobs, and its owner does the same work one step at a time. That is how a start, a stop and the
 * simulator run, and why one file can end while the others go on.
 *
 * A queue has one commit thread and one builder at a time, so its jobs for either run one after
 * another, in order. It has at most four writers and four readers. While several queues are
 * attached, further threads are started, up to a limit, so that one of each kind is free. A job
 * that blocks therefore holds up only its own queue. */
#ifndef BASE_WORKERS_H
#define BASE_WORKERS_H

#include "base/error.h"
#include "base/list.h"

#include <pthread.h>

#define WRITER_THREADS 4

enum worker {
    WORKER_WRITE,  /* puts bulk data on the disk */
    WORKER_COMMIT, /* owns a file's state, and makes every sync */
    WORKER_BUILD,  /* calls libhdf5 */
    WORKER_READ,   /* reads stored bytes back */
    WORKER_KINDS,
    WORKER_NONE = WORKER_KINDS, /* the owner */
};

/* The first member of whatever a worker is to do. */
struct job {
    struct link link;
    void (*run)(struct job *job);
};

/* What the commit thread may do for a queue in place of one job after another. */
struct commit_work {
    bool (*step)(void *context);           /* false if there was nothing to do */
    double (*idle_seconds)(void *context); /* until a step is due of itself, or INFINITY */
    void *context;
};

/* For the owner */

/* There are no threads before workers_start. Free the workers even if that fails. */
struct workers *workers_new(void);
int workers_start(struct workers *workers, struct error *err);
/* Ends the threads. No queue may be attached. Takes NULL. */
void workers_free(struct workers *workers);

/* A new queue is detached. Release it with free, when it is detached again. */
struct work_queue *work_queue_new(struct workers *workers);
void work_queue_set_commit_work(struct work_queue *queue, struct commit_work work);
void work_queue_attach(struct work_queue *queue);
/* Waits for those of its jobs that are running, and leaves the rest in the queue. */
void work_queue_detach(struct work_queue *queue);
/* Both are for a detached queue. The second steps until no worker has anything to do. */
bool work_queue_step(struct work_queue *queue, enum worker worker);
void work_queue_drain(struct work_queue *queue);

/* For any thread */

/* Starts a thread that takes no signals, since those are the owner's. */
int thread_start(pthread_t *thread, void (*run)(void *argument), void *argument, struct error *err);

void work_queue_push(struct work_queue *queue, enum worker worker, struct job *job);
/* Has the commit thread take a step. */
void work_queue_nudge_commit(struct work_queue *queue);
/* For a step of commit work: appends the jobs that are queued for the commit thread to a list. */
void work_queue_take_commit_jobs(struct work_queue *queue, struct link *jobs);

/* Whether this thread is doing that worker's work, for assertions. */
bool worker_is(enum worker worker);
/* Has this thread stand in for a worker of a detached queue. Returns what it was before. */
enum worker worker_become(enum worker worker);

#endif
