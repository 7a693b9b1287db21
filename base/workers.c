#include "base/workers.h"

#include "base/clock.h"
#include "base/memory.h"
#include "base/os/os.h"

#include <assert.h>
#include <math.h>
#include <signal.h>
#include <uv.h>

#define MOST_THREADS 64 /* of each kind */

static const struct {
    const char *name;
    unsigned threads; /* at the start, and for one queue at a time */
} plan[WORKER_KINDS] = {[WORKER_WRITE] = {"write", WRITER_THREADS},
                        [WORKER_COMMIT] = {"commit", 1},
                        [WORKER_BUILD] = {"build", 1},
                        [WORKER_READ] = {"read", 4}};

/* The threads of one kind. */
struct team {
    struct workers *workers;
    enum worker worker;
    uv_cond_t ready;
    struct link backlogs; /* of the attached queues, the one that was served longest ago first */
    unsigned threads, busy;
};

struct workers {
    uv_mutex_t lock; /* for the rest, and for the queues */
    VEC(pthread_t) threads;
    struct team teams[WORKER_KINDS];
    uv_cond_t step_ended;
    bool stopping;
};

/* What one queue has for one team. */
struct backlog {
    struct link link;
    struct work_queue *queue;
    struct link jobs;
    double step_at; /* when it needs a step even without a job, or INFINITY */
    unsigned busy;  /* threads */
};

struct work_queue {
    struct workers *workers;
    struct commit_work commit_work;
    struct backlog backlogs[WORKER_KINDS];
    unsigned steps; /* that threads are in the middle of */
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

int thread_start(pthread_t *thread, void (*run)(void *argument), void *argument, struct error *err)
{
    sigset_t all;
    sigset_t before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int result = uv_thread_create(thread, run, argument); /* whose stack suits libhdf5 */
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (result == 0)
        return 0;
    return error_set(err, ERROR_REFUSED,
                     "cannot start a thread: %s. Raise the limit on address space (`ulimit -v`) or "
                     "on processes (`ulimit -u`)",
                     strerror(-result));
}

static void work(void *argument);

/* With the lock. */
static int add_thread(struct team *team, struct error *err)
{
    pthread_t thread;
    if (thread_start(&thread, work, team, err) != 0)
        return -1;
    vec_push(&team->workers->threads, thread);
    team->threads++;
    return 0;
}

/* With the lock. Has a free thread look after the other queues, in case the busy ones block. If
 * none can be started, the queues share those that there are. */
static void keep_one_free(struct team *team)
{
    bool is_shared = team->backlogs.next != team->backlogs.previous;
    struct error ignored = {0};
    if (is_shared && team->busy < team->threads)
        uv_cond_signal(&team->ready);
    else if (is_shared && team->threads > 0 && team->threads < MOST_THREADS)
        (void)add_thread(team, &ignored);
    error_clear(&ignored);
}

/* Queues */

struct work_queue *work_queue_new(struct workers *workers)
{
    struct work_queue *queue = memory_zeroed(sizeof *queue);
    queue->workers = workers;
    for (enum worker worker = 0; worker < WORKER_KINDS; worker++) {
        queue->backlogs[worker] = (struct backlog){.queue = queue}; /* a first step is due */
        list_init(&queue->backlogs[worker].link);
        list_init(&queue->backlogs[worker].jobs);
    }
    return queue;
}

void work_queue_set_commit_work(struct work_queue *queue, struct commit_work work)
{
    queue->commit_work = work;
}

void work_queue_attach(struct work_queue *queue)
{
    uv_mutex_lock(&queue->workers->lock);
    for (enum worker worker = 0; worker < WORKER_KINDS; worker++) {
        list_append(&queue->workers->teams[worker].backlogs, &queue->backlogs[worker].link);
        uv_cond_broadcast(&queue->workers->teams[worker].ready);
        keep_one_free(&queue->workers->teams[worker]);
    }
    uv_mutex_unlock(&queue->workers->lock);
}

void work_queue_detach(struct work_queue *queue)
{
    assert(worker_is(WORKER_NONE));
    uv_mutex_lock(&queue->workers->lock);
    for (enum worker worker = 0; worker < WORKER_KINDS; worker++)
        list_leave(&queue->backlogs[worker].link);
    while (queue->steps > 0)
        uv_cond_wait(&queue->workers->step_ended, &queue->workers->lock);
    uv_mutex_unlock(&queue->workers->lock);
}

void work_queue_push(struct work_queue *queue, enum worker worker, struct job *job)
{
    list_init(&job->link);
    uv_mutex_lock(&queue->workers->lock);
    list_append(&queue->backlogs[worker].jobs, &job->link);
    uv_mutex_unlock(&queue->workers->lock);
    uv_cond_signal(&queue->workers->teams[worker].ready);
}

void work_queue_nudge_commit(struct work_queue *queue)
{
    uv_mutex_lock(&queue->workers->lock);
    queue->backlogs[WORKER_COMMIT].step_at = 0;
    uv_mutex_unlock(&queue->workers->lock);
    uv_cond_signal(&queue->workers->teams[WORKER_COMMIT].ready);
}

void work_queue_take_commit_jobs(struct work_queue *queue, struct link *jobs)
{
    uv_mutex_lock(&queue->workers->lock);
    list_append_all(jobs, &queue->backlogs[WORKER_COMMIT].jobs);
    uv_mutex_unlock(&queue->workers->lock);
}

static bool run_one_job(struct work_queue *queue, enum worker worker)
{
    uv_mutex_lock(&queue->workers->lock);
    struct job *job = (struct job *)list_take_first(&queue->backlogs[worker].jobs);
    uv_mutex_unlock(&queue->workers->lock);
    if (job != NULL)
        job->run(job);
    return job != NULL;
}

static bool has_commit_work(const struct work_queue *queue, enum worker worker)
{
    return worker == WORKER_COMMIT && queue->commit_work.step != NULL;
}

bool work_queue_step(struct work_queue *queue, enum worker worker)
{
    enum worker before = worker_become(worker);
    bool worked = has_commit_work(queue, worker)
                      ? queue->commit_work.step(queue->commit_work.context)
                      : run_one_job(queue, worker);
    worker_become(before);
    return worked;
}

void work_queue_drain(struct work_queue *queue)
{
    assert(list_empty(&queue->backlogs[WORKER_COMMIT].link) && "it is detached");
    for (bool worked = true; worked;) {
        worked = false;
        for (enum worker worker = 0; worker < WORKER_KINDS; worker++)
            worked = work_queue_step(queue, worker) || worked;
    }
}

/* Threads */

/* With the lock, which it lets go meanwhile. A step with nothing to do is harmless. */
static void serve(struct team *team, struct backlog *backlog)
{
    struct work_queue *queue = backlog->queue;
    list_append(&team->backlogs, &backlog->link);
    backlog->step_at = INFINITY;
    queue->steps++;
    backlog->busy++;
    team->busy++;
    keep_one_free(team);
    uv_mutex_unlock(&team->workers->lock);

    work_queue_step(queue, team->worker);
    double idle = has_commit_work(queue, team->worker)
                      ? queue->commit_work.idle_seconds(queue->commit_work.context)
                      : INFINITY;

    uv_mutex_lock(&team->workers->lock);
    backlog->step_at = fmin(backlog->step_at, clock_now() + idle); /* it may have been nudged */
    queue->steps--;
    backlog->busy--;
    team->busy--;
    uv_cond_broadcast(&team->workers->step_ended);
}

/* With the lock. Serves the first queue that needs it, or else waits until one may. */
static void serve_or_wait(struct team *team)
{
    double now = clock_now();
    double seconds = INFINITY;
    for (struct link *link = team->backlogs.next; link != &team->backlogs; link = link->next) {
        struct backlog *backlog = MEMBER_OF(link, struct backlog, link);
        if (backlog->busy == plan[team->worker].threads)
            continue; /* each of those looks again when it is done */
        if (!list_empty(&backlog->jobs) || backlog->step_at <= now) {
            serve(team, backlog);
            return;
        }
        seconds = fmin(seconds, backlog->step_at - now);
    }
    if (isfinite(seconds))
        (void)uv_cond_timedwait(&team->ready, &team->workers->lock, (uint64_t)ceil(seconds * 1e9));
    else
        uv_cond_wait(&team->ready, &team->workers->lock);
}

static void work(void *argument)
{
    struct team *team = argument;
    worker_become(team->worker);
    os_name_thread(plan[team->worker].name);
    uv_mutex_lock(&team->workers->lock);
    while (!team->workers->stopping)
        serve_or_wait(team);
    uv_mutex_unlock(&team->workers->lock);
}

struct workers *workers_new(void)
{
    struct workers *workers = memory_zeroed(sizeof *workers);
    if (uv_mutex_init(&workers->lock) != 0 || uv_cond_init(&workers->step_ended) != 0)
        memory_exhausted();
    for (enum worker worker = 0; worker < WORKER_KINDS; worker++) {
        struct team *team = &workers->teams[worker];
        *team = (struct team){.workers = workers, .worker = worker};
        list_init(&team->backlogs);
        if (uv_cond_init(&team->ready) != 0)
            memory_exhausted();
    }
    return workers;
}

int workers_start(struct workers *workers, struct error *err)
{
    int result = 0;
    uv_mutex_lock(&workers->lock);
    for (enum worker worker = 0; worker < WORKER_KINDS; worker++)
        for (unsigned i = 0; result == 0 && i < plan[worker].threads; i++)
            result = add_thread(&workers->teams[worker], err);
    uv_mutex_unlock(&workers->lock);
    return result;
}

void workers_free(struct workers *workers)
{
    if (workers == NULL)
        return;
    uv_mutex_lock(&workers->lock);
    assert(list_empty(&workers->teams[WORKER_COMMIT].backlogs));
    workers->stopping = true;
    for (enum worker worker = 0; worker < WORKER_KINDS; worker++)
        uv_cond_broadcast(&workers->teams[worker].ready);
    uv_mutex_unlock(&workers->lock);
    vec_foreach (thread, &workers->threads)
        uv_thread_join(thread);
    vec_free(&workers->threads);
    for (enum worker worker = 0; worker < WORKER_KINDS; worker++)
        uv_cond_destroy(&workers->teams[worker].ready);
    uv_cond_destroy(&workers->step_ended);
    uv_mutex_destroy(&workers->lock);
    free(workers);
}
