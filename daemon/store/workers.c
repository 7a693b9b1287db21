#include "daemon/store/workers.h"

#include "base/memory.h"
#include "base/os/os.h"
#include "daemon/catalog/remedy.h"

#include <assert.h>
#include <math.h>
#include <signal.h>
#include <uv.h>

static const struct {
    const char *name;
    int threads;
} plan[WORKER_KINDS] = {[WORKER_WRITE] = {"write", WRITER_THREADS},
                        [WORKER_COMMIT] = {"commit", 1},
                        [WORKER_BUILD] = {"build", 1},
                        [WORKER_READ] = {"read", 4}};

struct queue {
    struct workers *workers;
    enum worker worker;
    uv_cond_t ready;
    struct link jobs;
    bool nudged;
};

struct workers {
    struct commit_work commit_work;
    VEC(uv_thread_t) threads;
    uv_mutex_t lock; /* for the rest */
    struct queue queues[WORKER_KINDS];
    bool stopping;
};

static _Thread_local enum worker this_worker = WORKER_NONE;

bool worker_is(enum worker worker)
{
    return this_worker == worker;
}

enum worker worker_become(enum worker worker)
{
    enum worker before = this_worker;
    this_worker = worker;
    return before;
}

struct workers *workers_new(void)
{
    struct workers *workers = memory_zeroed(sizeof *workers);
    if (uv_mutex_init(&workers->lock) != 0)
        memory_exhausted();
    for (enum worker worker = 0; worker < WORKER_KINDS; worker++) {
        struct queue *queue = &workers->queues[worker];
        *queue = (struct queue){.workers = workers, .worker = worker};
        list_init(&queue->jobs);
        if (uv_cond_init(&queue->ready) != 0)
            memory_exhausted();
    }
    return workers;
}

void workers_free(struct workers *workers)
{
    assert(workers->threads.count == 0);
    for (enum worker worker = 0; worker < WORKER_KINDS; worker++)
        uv_cond_destroy(&workers->queues[worker].ready);
    uv_mutex_destroy(&workers->lock);
    free(workers);
}

void workers_set_commit_work(struct workers *workers, struct commit_work work)
{
    workers->commit_work = work;
}

void workers_push(struct workers *workers, enum worker worker, struct job *job)
{
    list_init(&job->link);
    uv_mutex_lock(&workers->lock);
    list_append(&workers->queues[worker].jobs, &job->link);
    uv_mutex_unlock(&workers->lock);
    uv_cond_signal(&workers->queues[worker].ready);
}

void workers_nudge_commit(struct workers *workers)
{
    uv_mutex_lock(&workers->lock);
    workers->queues[WORKER_COMMIT].nudged = true;
    uv_mutex_unlock(&workers->lock);
    uv_cond_signal(&workers->queues[WORKER_COMMIT].ready);
}

void workers_take_commit_jobs(struct workers *workers, struct link *jobs)
{
    uv_mutex_lock(&workers->lock);
    list_append_all(jobs, &workers->queues[WORKER_COMMIT].jobs);
    uv_mutex_unlock(&workers->lock);
}

static bool run_one_job(struct workers *workers, enum worker worker)
{
    uv_mutex_lock(&workers->lock);
    struct job *job = (struct job *)list_take_first(&workers->queues[worker].jobs);
    uv_mutex_unlock(&workers->lock);
    if (job != NULL)
        job->run(job);
    return job != NULL;
}

bool workers_step(struct workers *workers, enum worker worker)
{
    enum worker before = worker_become(worker);
    bool worked = worker == WORKER_COMMIT ? workers->commit_work.step(workers->commit_work.context)
                                          : run_one_job(workers, worker);
    worker_become(before);
    return worked;
}

void workers_drain(struct workers *workers)
{
    assert(workers->threads.count == 0);
    for (bool worked = true; worked;) {
        worked = false;
        for (enum worker worker = 0; worker < WORKER_KINDS; worker++)
            worked = workers_step(workers, worker) || worked;
    }
}

/* Waits for work, or for at most `seconds`. False when the thread is to end. */
static bool await_work(struct queue *queue, double seconds)
{
    struct workers *workers = queue->workers;
    uv_mutex_lock(&workers->lock);
    if (seconds > 0 && !workers->stopping && !queue->nudged && list_empty(&queue->jobs)) {
        if (isfinite(seconds))
            (void)uv_cond_timedwait(&queue->ready, &workers->lock, (uint64_t)ceil(seconds * 1e9));
        else
            uv_cond_wait(&queue->ready, &workers->lock);
    }
    queue->nudged = false;
    bool goes_on = !workers->stopping;
    uv_mutex_unlock(&workers->lock);
    return goes_on;
}

/* A step with nothing to do is harmless, so waking for no reason is too. */
static void work(void *argument)
{
    struct queue *queue = argument;
    const struct commit_work *commit = &queue->workers->commit_work;
    worker_become(queue->worker);
    os_name_thread(plan[queue->worker].name);
    while (await_work(queue, queue->worker == WORKER_COMMIT ? commit->idle_seconds(commit->context)
                                                            : INFINITY))
        workers_step(queue->workers, queue->worker);
}

int workers_start(struct workers *workers, struct error *err)
{
    sigset_t all;
    sigset_t before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before); /* signals are the owner's */
    int result = 0;
    for (enum worker worker = 0; worker < WORKER_KINDS; worker++) {
        for (int i = 0; result == 0 && i < plan[worker].threads; i++) {
            uv_thread_t thread;
            result = uv_thread_create(&thread, work, &workers->queues[worker]);
            if (result == 0)
                vec_push(&workers->threads, thread);
        }
    }
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (result == 0)
        return 0;
    error_format(err, ERROR_REFUSED, "cannot start a thread: %s", strerror(-result));
    return remedy_set(err, REMEDY_RAISE_LIMITS);
}

void workers_stop(struct workers *workers)
{
    uv_mutex_lock(&workers->lock);
    workers->stopping = true;
    for (enum worker worker = 0; worker < WORKER_KINDS; worker++)
        uv_cond_broadcast(&workers->queues[worker].ready);
    uv_mutex_unlock(&workers->lock);
    vec_foreach (thread, &workers->threads)
        uv_thread_join(thread);
    vec_free(&workers->threads);
}
