/* Puts the parts of a store together, and takes them through its start and its stop. */
#include "daemon/store/store.h"

#include "daemon/store/start.h"
#include "daemon/store/trim.h"

#include <assert.h>

struct store {
    struct store_files files;
    uint64_t id;
    void *context;
    struct resources resources;
    struct workers *own_workers; /* these two are NULL if the options had one to share */
    struct pool *own_pool;
    struct committer *committer;
    struct publisher *publisher;
    struct waiters *waiters;
    struct commit_loop *loop;
};

static void assemble(struct store *store, const struct store_options *options,
                     struct history *history, const struct header *live)
{
    struct header unsound = {.commit = history->headers.items[history->went_live].commit};
    struct waker *waker = waker_new();
    store->id = history->catalog->store_id;
    store->own_workers = options->workers == NULL ? workers_new() : NULL;
    store->own_pool = options->pool == NULL ? pool_new(MINIMUM_MEMORY) : NULL;
    store->resources = (struct resources){
        .data = &store->files.data,
        .room = room_new(&store->files.data, history->catalog, live, &history->free_at_stop),
        .queue = work_queue_new(options->workers != NULL ? options->workers : store->own_workers),
        .pool = pool_join(options->pool != NULL ? options->pool : store->own_pool, waker),
        .failure = failure_new(waker),
        .waker = waker,
        .log = options->log,
    };
    store->committer =
        committer_new(&store->resources, store->files.manifest, history, options->compaction_floor);
    store->publisher =
        publisher_new(store->committer, live != NULL ? live : &unsound, live != NULL);
    store->waiters = waiters_new(store->committer, store->publisher);
    store->loop = commit_loop_new(store->committer, store->publisher, store->waiters);
}

void store_free(struct store *store)
{
    commit_loop_free(store->loop);
    free(store->waiters);
    publisher_free(store->publisher);
    committer_free(store->committer);
    pool_leave(store->resources.pool);
    pool_free(store->own_pool);
    failure_free(store->resources.failure);
    free(store->resources.queue);
    workers_free(store->own_workers);
    room_free(store->resources.room);
    waker_free(store->resources.waker);
    files_close(&store->files);
    free(store);
}

/* I7: drops what the file has lost, and publishes if it is behind. */
static int recover(struct store *store, bool stopped_cleanly, const struct records *drops,
                   struct error *err)
{
    struct committer *committer = store->committer;
    bool behind = !publisher_shows(store->publisher, committer_catalog(committer)->commit);
    if (drops->count == 0 && (!files_are_writable(&store->files) || (stopped_cleanly && !behind)))
        return 0;
    /* The losses are durable before the file grows over them. */
    if (drops->count > 0 && (committer_change(committer, drops, 0, URGENT, err) != 0 ||
                             committer_sync(committer, err) != 0))
        return -1;
    if ((committer_begin_writing(committer, err) != 0 ||
         publisher_catch_up(store->publisher, err) != 0) &&
        store_failure(store) != NULL)
        return -1;
    error_clear(err); /* a publish without room is tried again later */
    return 0;
}

int store_open(const struct store_options *options, struct store **out, struct error *err)
{
    struct store *store = memory_zeroed(sizeof *store);
    struct history history = {0};
    struct diagnosis diagnosis = {0};
    int result = start_load(options, &store->files, &history, &diagnosis, err);
    if (result == 0) {
        assemble(store, options, &history, diagnosis.live);
        worker_become(WORKER_COMMIT);
        result = recover(store, history.stopped, &diagnosis.drops, err);
        worker_become(WORKER_NONE);
        if (result == 0 && options->workers != NULL)
            work_queue_attach(store->resources.queue);
        if (result == 0)
            *out = store;
        else
            store_free(store);
    } else {
        free(store);
    }
    diagnosis_free(&diagnosis);
    history_free(&history);
    return result;
}

/* The file shows every commit, is no longer than it needs, and is the user's again. */
static int stop_cleanly(struct store *store, struct error *err)
{
    uint64_t freed = 0;
    if (publisher_catch_up(store->publisher, err) != 0)
        return -1;
    if (!committer_is_writing(store->committer))
        return 0;
    if (trim_move_header(store->committer, store->publisher) &&
        publisher_catch_up(store->publisher, err) != 0 && store_failure(store) != NULL)
        return -1;
    error_clear(err); /* the header may stay where it is */
    if (publisher_report(store->publisher)->live_will_do)
        committer_shed_carried(store->committer, &publisher_report(store->publisher)->live);
    if (trim_cut(store->committer, &freed, err) != 0)
        return -1;
    return committer_stop(store->committer, err);
}

int store_stop(struct store *store, struct error *err)
{
    assert(worker_is(WORKER_NONE));
    waker_set(store->resources.waker, NULL, NULL);
    work_queue_detach(store->resources.queue);
    worker_become(WORKER_COMMIT);
    int result = stop_cleanly(store, err);
    worker_become(WORKER_NONE);
    return result;
}

void store_set_waker(struct store *store, void (*wake)(void *context), void *context)
{
    waker_set(store->resources.waker, wake, context);
}

void store_set_context(struct store *store, void *context)
{
    store->context = context;
}

struct upload *upload_new(struct store *store)
{
    return upload_begin(store->committer);
}

double store_busy_seconds(struct store *store)
{
    return commit_loop_busy_seconds(store->loop);
}

bool store_step(struct store *store, enum worker worker)
{
    return work_queue_step(store->resources.queue, worker);
}

void store_audit(struct store *store)
{
    if (store_failure(store) == NULL) /* a failure may end a commit halfway */
        committer_audit(store->committer);
}

const char *store_path(const struct store *store)
{
    return store->files.path;
}

uint64_t store_id(const struct store *store)
{
    return store->id;
}

void *store_context(const struct store *store)
{
    return store->context;
}

const struct error *store_failure(struct store *store)
{
    return failure_get(store->resources.failure);
}

struct commit_loop *store_commit_loop(const struct store *store)
{
    return store->loop;
}

struct waiters *store_waiters(const struct store *store)
{
    return store->waiters;
}

struct publisher *store_publisher(const struct store *store)
{
    return store->publisher;
}

struct committer *store_committer(const struct store *store)
{
    return store->committer;
}
