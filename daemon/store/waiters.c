#include "daemon/store/waiters.h"

#include "base/workers.h"
#include "daemon/store/trim.h"

#include <assert.h>

struct waiters {
    struct committer *committer;
    struct publisher *publisher;
    struct link waiting; /* longest first */
};

struct waiters *waiters_new(struct committer *committer, struct publisher *publisher)
{
    struct waiters *waiters = memory_zeroed(sizeof *waiters);
    *waiters = (struct waiters){.committer = committer, .publisher = publisher};
    list_init(&waiters->waiting);
    return waiters;
}

void waiters_add(struct waiters *waiters, struct waiter *waiter)
{
    assert(worker_is(WORKER_COMMIT));
    list_init(&waiter->link);
    list_append(&waiters->waiting, &waiter->link);
}

bool waiters_any(const struct waiters *waiters)
{
    return !list_empty(&waiters->waiting);
}

static bool must_wait(struct waiters *waiters, struct waiter *waiter)
{
    if (!publisher_shows(waiters->publisher, waiter->commit))
        return true;
    if (waiter->trim != TRIM_MOVE_HEADER)
        return false;
    waiter->trim = TRIM_CUT;
    return trim_move_header(waiters->committer, waiters->publisher);
}

/* After a setback a trim still frees what it can, which may be what the next header needs. */
static void tell(struct waiters *waiters, struct waiter *waiter, const struct error *setback)
{
    struct failure *failure = committer_resources(waiters->committer)->failure;
    struct wait_outcome outcome = {.setback = setback};
    struct error ignored = {0}; /* it fails the store */
    if (waiter->trim != TRIM_NONE && failure_get(failure) == NULL)
        (void)trim_cut(waiters->committer, &outcome.freed, &ignored);
    error_clear(&ignored);
    outcome.failure = failure_get(failure);
    waiter->done(waiter, outcome);
}

void waiters_tell(struct waiters *waiters)
{
    assert(worker_is(WORKER_COMMIT));
    const struct error *setback = publisher_take_setback(waiters->publisher);
    bool failed = failure_get(committer_resources(waiters->committer)->failure) != NULL;
    struct link all;
    list_init(&all);
    list_append_all(&all, &waiters->waiting);
    for (struct waiter *waiter; (waiter = (struct waiter *)list_take_first(&all)) != NULL;) {
        if (setback == NULL && !failed && must_wait(waiters, waiter))
            list_append(&waiters->waiting, &waiter->link);
        else
            tell(waiters, waiter, setback);
    }
}
