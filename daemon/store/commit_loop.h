/* The commit thread's loop, and the calls that go to it from the owner and back.
 *
 * One step serves the calls whose uploads are written, in the order of their submission, as one
 * group. It syncs the group, and only then concludes each call (I2). After that it lets the
 * publisher move on. */
#ifndef STORE_COMMIT_LOOP_H
#define STORE_COMMIT_LOOP_H

#include "base/workers.h"
#include "daemon/store/upload.h"
#include "daemon/store/waiters.h"

/* It must stay where it is until it is collected. */
struct store_call {
    struct link link;
    struct upload *upload; /* or NULL. The loop frees it after `serve`. */
    /* May read the catalog and change it, but tells nobody yet. */
    void (*serve)(struct store_call *call);
    /* Runs when the group is durable, or else with the store's failure. It sees to it that
     * commit_loop_return is called, at once or later. */
    void (*conclude)(struct store_call *call, const struct error *failure);
    double submitted_at; /* the loop sets it */
};

/* Makes itself the commit work of the store's queue. */
struct commit_loop *commit_loop_new(struct committer *committer, struct publisher *publisher,
                                    struct waiters *waiters);
void commit_loop_free(struct commit_loop *loop);

/* For the owner, or for a job on the builder to which it has handed the call. */
void commit_loop_submit(struct commit_loop *loop, struct store_call *call);
/* For the owner. The first appends the calls that were returned to a list, oldest first. */
void commit_loop_collect(struct commit_loop *loop, struct link *calls);
double commit_loop_busy_seconds(struct commit_loop *loop);

/* For a job on the commit thread: has a call concluded once more, with the current group. */
void commit_loop_join_group(struct commit_loop *loop, struct store_call *call);
/* For `conclude`: how long the call took to become durable. */
double commit_loop_seconds_since_submit(const struct commit_loop *loop,
                                        const struct store_call *call);
/* For any worker: hands a call back to the owner. */
void commit_loop_return(struct commit_loop *loop, struct store_call *call);

#endif
