/* A store's threads and queues, and the owner's calls on them. */
#include "daemon/store/state.h"

#include "base/log.h"
#include "base/text.h"
#include "daemon/store/pieces.h"
#include "daemon/store/publish.h"
#include "daemon/store/tile_cache.h"

#include <math.h>
#include <signal.h>
#include <time.h>

#define DEFAULT_COMPACTION_FLOOR (8 * MIB)

struct store *store_new(const struct store_options *options)
{
    struct store *store = memory_zeroed(sizeof *store);
    store->io = options->io;
    store->memory = options->memory > 0 ? MAX(options->memory, MINIMUM_MEMORY) : DEFAULT_MEMORY;
    store->compaction_floor =
        options->compaction_floor > 0 ? options->compaction_floor : DEFAULT_COMPACTION_FLOOR;
    store->notices = json_array();
    store->pool = pool_new(store->memory / 2, store->memory / 4);
    store->tiles = tile_cache_new(&store->data, store->memory / 4);
    pthread_mutex_init(&store->lock, NULL);
    pthread_condattr_t monotonic;
    pthread_condattr_init(&monotonic);
    pthread_condattr_setclock(&monotonic, CLOCK_MONOTONIC);
    for (int lane = 0; lane < LANE_COUNT; lane++)
        pthread_cond_init(&store->lanes[lane].ready, &monotonic);
    pthread_condattr_destroy(&monotonic);
    return store;
}

void store_free(struct store *store)
{
    for (int lane = 0; lane < LANE_COUNT; lane++)
        pthread_cond_destroy(&store->lanes[lane].ready);
    pthread_mutex_destroy(&store->lock);
    pool_free(store->pool);
    tile_cache_free(store->tiles);
    space_free(store->space);
    catalog_free(store->catalog);
    file_close(&store->data);
    file_close(&store->manifest.file); /* last, since it holds the lock */
    vec_free(&store->group.operations);
    vec_free(&store->group.new_tiles);
    error_clear(&store->publisher.postponed);
    error_clear(&store->failure);
    json_decref(store->notices);
    free(store->path);
    free(store);
}

void lanes_push(struct store *store, enum store_lane lane, struct job *job)
{
    pthread_mutex_lock(&store->lock);
    queue_push(&store->lanes[lane].jobs, job);
    pthread_mutex_unlock(&store->lock);
    pthread_cond_signal(&store->lanes[lane].ready);
}

bool store_step(struct store *store, enum store_lane lane)
{
    if (lane == LANE_COMMIT)
        return commit_step(store);
    pthread_mutex_lock(&store->lock);
    struct job *job = queue_pop(&store->lanes[lane].jobs);
    pthread_mutex_unlock(&store->lock);
    if (job != NULL)
        job->run(store, job);
    return job != NULL;
}

void lanes_drain(struct store *store)
{
    for (bool worked = true; worked;) {
        worked = false;
        for (int lane = 0; lane < LANE_COUNT; lane++)
            worked = store_step(store, (enum store_lane)lane) || worked;
    }
}

static bool has_work(struct store *store, enum store_lane lane)
{
    return store->stopping || store->lanes[lane].jobs.head != NULL ||
           (lane == LANE_COMMIT && request_is_ready(store->submitted.head));
}

/* Waits for work, or until the monotonic time `until`. False when the thread is to end. */
static bool await_work(struct store *store, enum store_lane lane, double until)
{
    pthread_cond_t *ready = &store->lanes[lane].ready;
    struct timespec deadline = {0};
    if (isfinite(until))
        deadline = (struct timespec){(time_t)until, (long)((until - floor(until)) * 1e9)};
    pthread_mutex_lock(&store->lock);
    for (int timed_out = 0; timed_out == 0 && !has_work(store, lane);)
        timed_out = isfinite(until) ? pthread_cond_timedwait(ready, &store->lock, &deadline)
                                    : pthread_cond_wait(ready, &store->lock);
    bool goes_on = !store->stopping;
    pthread_mutex_unlock(&store->lock);
    return goes_on;
}

struct worker {
    struct store *store;
    enum store_lane lane;
};

static void *work(void *argument)
{
    struct worker worker = *(struct worker *)argument;
    free(argument);
    while (await_work(worker.store, worker.lane,
                      worker.lane == LANE_COMMIT ? publish_due_at(worker.store) : INFINITY))
        store_step(worker.store, worker.lane);
    return NULL;
}

static int start_thread(struct store *store, enum store_lane lane, const char *name,
                        struct error *err)
{
    struct worker *worker = memory_copy(&(struct worker){store, lane}, sizeof *worker);
    pthread_t thread;
    int result = pthread_create(&thread, NULL, work, worker);
    if (result != 0) {
        free(worker);
        return error_set(err, ERROR_REFUSED,
                         "%s: cannot start a thread: %s. Raise the limit on address space (`ulimit "
                         "-v`) or on processes (`ulimit -u`)",
                         store->path, strerror(result));
    }
    pthread_setname_np(thread, name);
    vec_push(&store->threads, thread);
    return 0;
}

int lanes_start(struct store *store, struct error *err)
{
    static const struct {
        const char *name;
        int threads;
    } plan[LANE_COUNT] = {[LANE_WRITE] = {"write", WRITER_THREADS},
                          [LANE_COMMIT] = {"commit", 1},
                          [LANE_BUILD] = {"build", 1},
                          [LANE_READ] = {"read", 4}};
    sigset_t all;
    sigset_t before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before); /* signals are the owner's */
    int result = 0;
    for (int lane = 0; lane < LANE_COUNT; lane++)
        for (int i = 0; result == 0 && i < plan[lane].threads; i++)
            result = start_thread(store, (enum store_lane)lane, plan[lane].name, err);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return result;
}

void lanes_stop(struct store *store)
{
    pthread_mutex_lock(&store->lock);
    store->stopping = true;
    for (int lane = 0; lane < LANE_COUNT; lane++)
        pthread_cond_broadcast(&store->lanes[lane].ready);
    pthread_mutex_unlock(&store->lock);
    vec_foreach (thread, &store->threads)
        pthread_join(*thread, NULL);
    vec_free(&store->threads);
}

void store_set_waker(struct store *store, void (*wake)(void *context), void *context)
{
    pthread_mutex_lock(&store->lock);
    store->wake = wake;
    store->wake_context = context;
    pthread_mutex_unlock(&store->lock);
}

void store_wake(struct store *store)
{
    pthread_mutex_lock(&store->lock);
    void (*wake)(void *) = store->stopping ? NULL : store->wake;
    void *context = store->wake_context;
    pthread_mutex_unlock(&store->lock);
    if (wake != NULL)
        wake(context);
}

void store_submit(struct store *store, struct request *request)
{
    request->private.submitted = store_now(store);
    pthread_mutex_lock(&store->lock);
    upload_note_submitted(request->upload);
    queue_push(&store->submitted, request);
    bool is_next = store->submitted.head == request && request_is_ready(request);
    pthread_mutex_unlock(&store->lock);
    if (is_next)
        pthread_cond_signal(&store->lanes[LANE_COMMIT].ready);
}

void store_finish(struct store *store, request_queue *requests)
{
    if (requests->head == NULL)
        return;
    pthread_mutex_lock(&store->lock);
    request_queue *finished = &store->finished;
    *(finished->head != NULL ? &finished->tail->next : &finished->head) = requests->head;
    finished->tail = requests->tail;
    pthread_mutex_unlock(&store->lock);
    requests->head = NULL;
    store_wake(store);
}

struct request *store_collect(struct store *store)
{
    pthread_mutex_lock(&store->lock);
    struct request *finished = store->finished.head;
    store->finished.head = NULL;
    pthread_mutex_unlock(&store->lock);
    return finished;
}

void request_clear(struct request *request)
{
    json_decref(request->message);
    json_decref(request->reply);
    free(request->commit.parts);
    free(request->payload);
    error_clear(&request->error);
    request->message = request->reply = NULL;
    request->commit.parts = NULL;
    request->payload = NULL;
}

int store_fail(struct store *store, struct error *err)
{
    pthread_mutex_lock(&store->lock);
    if (store->failure.code == ERROR_NONE)
        error_format(&store->failure, ERROR_STORAGE,
                     "%s. Nothing more is acknowledged; when the cause is mended, run "
                     "`h5writerctl resume`",
                     err->message);
    pthread_mutex_unlock(&store->lock);
    store_wake(store);
    return error_copy(err, &store->failure);
}

const struct error *store_failure(struct store *store)
{
    pthread_mutex_lock(&store->lock);
    bool failed = store->failure.code != ERROR_NONE;
    pthread_mutex_unlock(&store->lock);
    return failed ? &store->failure : NULL;
}

double store_busy_seconds(struct store *store)
{
    pthread_mutex_lock(&store->lock);
    /* A request that waits for a hung write counts too. */
    double since = store->busy_since;
    if (since == 0 && store->submitted.head != NULL)
        since = store->submitted.head->private.submitted;
    pthread_mutex_unlock(&store->lock);
    return since > 0 ? store_now(store) - since : 0;
}

void store_notice(struct store *store, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    char *text = text_vformat(format, args);
    va_end(args);
    log_line("%s", text);
    json_array_append_new(store->notices, text_json(text));
    free(text);
}

const char *store_path(const struct store *store)
{
    return store->path;
}

uint64_t store_id(const struct store *store)
{
    return store->id;
}
