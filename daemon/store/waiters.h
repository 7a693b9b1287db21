/* Those who wait until the file shows a commit, and perhaps until it has been trimmed. Each is told
 * of that, or of the next setback or failure. Commit thread only. */
#ifndef STORE_WAITERS_H
#define STORE_WAITERS_H

#include "base/list.h"
#include "daemon/store/publisher.h"

enum trim_step {
    TRIM_NONE,
    TRIM_MOVE_HEADER, /* the first step, and so what asks for a trim */
    TRIM_CUT,
};

struct wait_outcome {
    const struct error *failure; /* of the store, or NULL */
    const struct error *setback; /* or NULL if the file shows the commit */
    uint64_t freed;              /* by a trim */
};

struct waiter {
    struct link link;
    uint64_t commit;
    enum trim_step trim;
    void (*done)(struct waiter *waiter, struct wait_outcome outcome);
};

struct waiters *waiters_new(struct committer *committer, struct publisher *publisher);

/* The waiter must stay where it is until it is told. Its commit must be durable. */
void waiters_add(struct waiters *waiters, struct waiter *waiter);
bool waiters_any(const struct waiters *waiters);
/* Tells those whose wait is over. Call it whenever the publisher may have moved. */
void waiters_tell(struct waiters *waiters);

#endif
