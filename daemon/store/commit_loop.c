#include "daemon/store/commit_loop.h"

#include <assert.h>
#include <pthread.h>

/* A full window then spans several groups, so a producer sends on while one is synced. */
#define GROUP_LIMIT 1024

struct commit_loop {
    struct committer *committer;
    struct publisher *publisher;
    struct waiters *waiters;
    const struct resources *resources;

    /* The commit thread's. It hands calls back in batches, so as to wake the owner seldom. */
    struct link in_group, batch;
    double synced_at;

    pthread_mutex_t lock; /* for the rest */
    struct link submitted, returned;
    double busy_since;
};

static double now(const struct commit_loop *loop)
{
    struct io *io = loop->resources->data->io;
    return io->now(io);
}

/* With the lock. */
static bool next_is_ready(struct commit_loop *loop)
{
    return !list_empty(&loop->submitted) &&
           upload_is_written(((struct store_call *)loop->submitted.next)->upload);
}

void commit_loop_submit(struct commit_loop *loop, struct store_call *call)
{
    assert(worker_is(WORKER_NONE) || worker_is(WORKER_BUILD));
    call->submitted_at = now(loop);
    upload_note_submitted(call->upload);
    list_init(&call->link);
    pthread_mutex_lock(&loop->lock);
    bool is_next = list_empty(&loop->submitted);
    list_append(&loop->submitted, &call->link);
    bool is_ready = is_next && next_is_ready(loop);
    pthread_mutex_unlock(&loop->lock);
    if (is_ready) /* or else the last write of its upload does this, or the step before it */
        work_queue_nudge_commit(loop->resources->queue);
}

void commit_loop_collect(struct commit_loop *loop, struct link *calls)
{
    pthread_mutex_lock(&loop->lock);
    list_append_all(calls, &loop->returned);
    pthread_mutex_unlock(&loop->lock);
}

double commit_loop_busy_seconds(struct commit_loop *loop)
{
    pthread_mutex_lock(&loop->lock);
    /* A call that waits for a hung write counts too. */
    double since = loop->busy_since;
    if (since == 0 && !list_empty(&loop->submitted))
        since = ((struct store_call *)loop->submitted.next)->submitted_at;
    pthread_mutex_unlock(&loop->lock);
    return since > 0 ? now(loop) - since : 0;
}

void commit_loop_join_group(struct commit_loop *loop, struct store_call *call)
{
    assert(worker_is(WORKER_COMMIT));
    list_append(&loop->in_group, &call->link);
}

double commit_loop_seconds_since_submit(const struct commit_loop *loop,
                                        const struct store_call *call)
{
    return loop->synced_at - call->submitted_at;
}

static void hand_back(struct commit_loop *loop, struct link *calls)
{
    if (list_empty(calls))
        return;
    pthread_mutex_lock(&loop->lock);
    list_append_all(&loop->returned, calls);
    pthread_mutex_unlock(&loop->lock);
    waker_wake(loop->resources->waker);
}

void commit_loop_return(struct commit_loop *loop, struct store_call *call)
{
    if (worker_is(WORKER_COMMIT)) {
        list_append(&loop->batch, &call->link);
        return;
    }
    struct link alone;
    list_init(&alone);
    list_append(&alone, &call->link);
    hand_back(loop, &alone);
}

static void set_busy_since(struct commit_loop *loop, double since)
{
    pthread_mutex_lock(&loop->lock);
    loop->busy_since = since;
    pthread_mutex_unlock(&loop->lock);
}

static void take_ready_calls(struct commit_loop *loop, struct link *calls)
{
    pthread_mutex_lock(&loop->lock);
    for (int count = 0; count < GROUP_LIMIT && next_is_ready(loop); count++)
        list_append(calls, loop->submitted.next);
    bool any_left = next_is_ready(loop);
    pthread_mutex_unlock(&loop->lock);
    if (any_left)
        work_queue_nudge_commit(loop->resources->queue);
}

static void commit_group(struct commit_loop *loop, struct link *calls)
{
    for (struct store_call *call; (call = (struct store_call *)list_take_first(calls)) != NULL;) {
        call->serve(call);
        upload_free(call->upload);
        call->upload = NULL;
        commit_loop_join_group(loop, call);
    }
    struct error err = {0};
    const struct error *failure = committer_sync(loop->committer, &err) == 0 ? NULL : &err;
    loop->synced_at = now(loop);
    for (struct store_call *call;
         (call = (struct store_call *)list_take_first(&loop->in_group)) != NULL;)
        call->conclude(call, failure);
    error_clear(&err);
    hand_back(loop, &loop->batch);
}

static void publish(struct commit_loop *loop)
{
    publisher_switch(loop->publisher);
    waiters_tell(loop->waiters);
    hand_back(loop, &loop->batch);
    publisher_start_if_due(loop->publisher, waiters_any(loop->waiters));
    waiters_tell(loop->waiters); /* if it could not start */
    hand_back(loop, &loop->batch);
    const struct publisher_report *report = publisher_report(loop->publisher);
    if (report->live_will_do)
        committer_compact(loop->committer, &report->live);
}

static double idle_seconds(void *context)
{
    struct commit_loop *loop = context;
    return publisher_due_at(loop->publisher, waiters_any(loop->waiters)) - now(loop);
}

static bool step(void *context)
{
    struct commit_loop *loop = context;
    struct link jobs;
    struct link calls;
    list_init(&jobs);
    list_init(&calls);
    work_queue_take_commit_jobs(loop->resources->queue, &jobs);
    take_ready_calls(loop, &calls);
    if (list_empty(&jobs) && list_empty(&calls) && idle_seconds(loop) > 0)
        return false;

    set_busy_since(loop, now(loop));
    for (struct job *job; (job = (struct job *)list_take_first(&jobs)) != NULL;)
        job->run(job);
    waiters_tell(loop->waiters); /* of a failed build. The new calls deserve a new try. */
    commit_group(loop, &calls);
    publish(loop);
    set_busy_since(loop, 0);
    return true;
}

struct commit_loop *commit_loop_new(struct committer *committer, struct publisher *publisher,
                                    struct waiters *waiters)
{
    struct commit_loop *loop = memory_zeroed(sizeof *loop);
    *loop = (struct commit_loop){committer, publisher, waiters,
                                 .resources = committer_resources(committer)};
    pthread_mutex_init(&loop->lock, NULL);
    list_init(&loop->in_group);
    list_init(&loop->batch);
    list_init(&loop->submitted);
    list_init(&loop->returned);
    work_queue_set_commit_work(loop->resources->queue,
                               (struct commit_work){step, idle_seconds, loop});
    return loop;
}

void commit_loop_free(struct commit_loop *loop)
{
    assert(list_empty(&loop->submitted) && !waiters_any(loop->waiters));
    pthread_mutex_destroy(&loop->lock);
    free(loop);
}
