#include "daemon/server/errands.h"

#include "base/memory.h"
#include "base/os/os.h"
#include "base/workers.h"

#define YOUNG_SECONDS 1.0

static const struct {
    size_t young, all;
} limits[ERRAND_KINDS] = {
    [ERRAND_RESOLVE] = {8, 64}, [ERRAND_OPEN] = {32, 256}, [ERRAND_BATCH] = {8, 64}};

/* The errands of one kind. */
struct errand_queue {
    struct link held_back, young; /* oldest first */
    size_t young_count, under_way;
};

struct runner {
    struct errands *errands;
    pthread_t thread;
    pthread_cond_t ready;
    struct link idle;
};

struct errands {
    /* The loop's. */
    VEC(struct runner *) runners;
    struct errand_queue queues[ERRAND_KINDS];
    size_t under_way;
    uv_async_t wake;

    pthread_mutex_t lock; /* for the rest */
    struct link to_run, finished;
    /* The last is woken first. The allocator keeps freed memory for each thread, so it matters that
     * a few threads do the work, also after a rush has started many. */
    struct link idle;
    bool stopping;
};

static void work(void *argument)
{
    struct runner *runner = argument;
    struct errands *errands = runner->errands;
    os_name_thread("errand");
    pthread_mutex_lock(&errands->lock);
    while (!errands->stopping) {
        struct link *first = list_take_first(&errands->to_run);
        if (first == NULL) {
            list_append(&errands->idle, &runner->idle);
            pthread_cond_wait(&runner->ready, &errands->lock);
            list_leave(&runner->idle);
            continue;
        }
        pthread_mutex_unlock(&errands->lock);
        struct errand *errand = MEMBER_OF(first, struct errand, link);
        errand->run(errand);
        pthread_mutex_lock(&errands->lock);
        list_append(&errands->finished, &errand->link);
        uv_async_send(&errands->wake); /* under the lock, or the loop could have closed it */
    }
    pthread_mutex_unlock(&errands->lock);
}

static void runner_free(struct runner *runner)
{
    pthread_cond_destroy(&runner->ready);
    free(runner);
}

static int add_runner(struct errands *errands, struct error *err)
{
    struct runner *runner = memory_zeroed(sizeof *runner);
    runner->errands = errands;
    pthread_cond_init(&runner->ready, NULL);
    list_init(&runner->idle);
    if (thread_start(&runner->thread, work, runner, err) != 0) {
        runner_free(runner);
        return -1;
    }
    vec_push(&errands->runners, runner);
    return 0;
}

static void launch(struct errands *errands, struct errand *errand)
{
    struct errand_queue *queue = &errands->queues[errand->kind];
    errand->began = clock_now();
    list_append(&queue->young, &errand->young);
    queue->young_count++;
    queue->under_way++;
    errands->under_way++;

    pthread_mutex_lock(&errands->lock);
    list_append(&errands->to_run, &errand->link);
    struct runner *idle =
        list_empty(&errands->idle) ? NULL : MEMBER_OF(errands->idle.previous, struct runner, idle);
    if (idle != NULL)
        list_leave(&idle->idle);
    pthread_mutex_unlock(&errands->lock);
    if (idle != NULL)
        pthread_cond_signal(&idle->ready);

    struct error err = {0};
    if (errands->under_way > errands->runners.count && add_runner(errands, &err) != 0)
        loop_log_limited("%s. Until then, a slow file may hold up others", err.message);
    error_clear(&err);
}

static void launch_held_back(struct errands *errands, enum errand_kind kind)
{
    struct errand_queue *queue = &errands->queues[kind];
    while (!list_empty(&queue->held_back) && queue->young_count < limits[kind].young &&
           queue->under_way < limits[kind].all)
        launch(errands, MEMBER_OF(queue->held_back.next, struct errand, link));
}

void errands_start(struct errands *errands, struct errand *errand)
{
    assert(loop_is_this_thread());
    list_init(&errand->link);
    list_init(&errand->young);
    list_append(&errands->queues[errand->kind].held_back, &errand->link);
    launch_held_back(errands, errand->kind);
}

static void give_up_place(struct errand_queue *queue, struct errand *errand)
{
    queue->young_count -= !list_empty(&errand->young);
    list_leave(&errand->young);
}

void errands_tick(struct errands *errands)
{
    for (enum errand_kind kind = 0; kind < ERRAND_KINDS; kind++) {
        struct errand_queue *queue = &errands->queues[kind];
        while (!list_empty(&queue->young)) {
            struct errand *oldest = MEMBER_OF(queue->young.next, struct errand, young);
            if (clock_now() - oldest->began < YOUNG_SECONDS)
                break;
            give_up_place(queue, oldest);
        }
        launch_held_back(errands, kind);
    }
}

static void on_wake(uv_async_t *async)
{
    struct errands *errands = async->data;
    struct link finished;
    list_init(&finished);
    pthread_mutex_lock(&errands->lock);
    list_append_all(&finished, &errands->finished);
    pthread_mutex_unlock(&errands->lock);
    for (struct link *first; (first = list_take_first(&finished)) != NULL;) {
        struct errand *errand = MEMBER_OF(first, struct errand, link);
        give_up_place(&errands->queues[errand->kind], errand);
        errands->queues[errand->kind].under_way--;
        errands->under_way--;
        launch_held_back(errands, errand->kind);
        errand->done(errand);
    }
}

bool errands_are_done(const struct errands *errands)
{
    return errands->under_way == 0;
}

int errands_new(uv_loop_t *loop, struct errands **made, struct error *err)
{
    struct errands *errands = *made = memory_zeroed(sizeof *errands);
    for (enum errand_kind kind = 0; kind < ERRAND_KINDS; kind++) {
        list_init(&errands->queues[kind].held_back);
        list_init(&errands->queues[kind].young);
    }
    list_init(&errands->idle);
    list_init(&errands->to_run);
    list_init(&errands->finished);
    pthread_mutex_init(&errands->lock, NULL);
    uv_async_init(loop, &errands->wake, on_wake); /* it shares a descriptor that the loop has */
    errands->wake.data = errands;
    return add_runner(errands, err);
}

void errands_free(struct errands *errands)
{
    if (errands == NULL)
        return;
    assert(errands_are_done(errands));
    pthread_mutex_lock(&errands->lock);
    errands->stopping = true;
    pthread_mutex_unlock(&errands->lock);
    vec_foreach (runner, &errands->runners) {
        pthread_cond_signal(&(*runner)->ready);
        uv_thread_join(&(*runner)->thread);
        runner_free(*runner);
    }
    vec_free(&errands->runners);
    pthread_mutex_destroy(&errands->lock);
    free(errands);
}
