/* The commit thread: gathers changes into a group, makes it durable, and only then replies. */
#include "daemon/store/state.h"

#include "base/log.h"
#include "daemon/catalog/record.h"
#include "daemon/store/pieces.h"
#include "daemon/store/publish.h"
#include "daemon/store/requests.h"
#include "daemon/store/tile_cache.h"

/* A full window then spans several groups, so a producer sends on while one is synced. */
#define GROUP_LIMIT 1024

/* Our own writes may since have grown a cut file over what it lost, hiding that from a start. */
static void record_doubt_if_cut(struct store *store)
{
    struct io_stat now;
    uint64_t length = space_length(store->space);
    if (store->io->stat(store->io, store->data.fd, &now) != 0 || now.size >= length)
        return;
    struct buffer doubt = {0};
    struct error ignored = {0};
    history_write_doubt(&doubt);
    (void)manifest_append(&store->manifest, store->catalog->commit, &doubt, &ignored);
    error_clear(&ignored);
    vec_free(&doubt);
}

int commit_check_files(struct store *store, struct error *err)
{
    struct io_stat now;
    if (file_check(&store->data, space_length(store->space), &now, err) != 0) {
        record_doubt_if_cut(store);
        return store_fail(store, err);
    }
    return manifest_check(&store->manifest, err) == 0 ? 0 : store_fail(store, err);
}

int commit_group(struct store *store, struct error *err)
{
    struct group *group = &store->group;
    if (store_failure(store) != NULL)
        return error_copy(err, store_failure(store));
    if (group->operations.count == 0)
        return 0;
    double start = store_now(store);
    /* I2: a record never reaches the disk before the data that it names. */
    if (tile_cache_flush(store->tiles, err) != 0 ||
        (group->wrote_data && file_sync(&store->data, err) != 0))
        return store_fail(store, err);
    if (store_failure(store) != NULL) /* a writer may have been told of this sync's error */
        return error_copy(err, store_failure(store));
    if (manifest_append(&store->manifest, store->catalog->commit, &group->operations, err) != 0)
        return store_fail(store, err);
    if (commit_check_files(store, err) != 0)
        return -1;
    histogram_add(&store->counted.sync_seconds, store_now(store) - start);
    store->counted.groups++;
    if (group->operations.capacity > MIB)
        vec_free(&group->operations);
    group->operations.count = group->new_tiles.count = 0;
    group->wrote_data = false;
    return 0;
}

/* Until the first write the file keeps its write permission, so others may have changed it. */
static int check_untouched(struct store *store, struct error *err)
{
    struct io_stat now;
    if (file_check(&store->data, store->data.opened.size, &now, err) != 0)
        return -1;
    if (now.modified != store->data.opened.modified)
        return error_set(err, ERROR_STORAGE,
                         "%s was changed by another program while it was served", store->path);
    return 0;
}

int commit_begin_writing(struct store *store, struct error *err)
{
    if (atomic_load(&store->writing))
        return 0;
    if (store_failure(store) != NULL) /* I6: an earlier try may have failed in its sync */
        return error_copy(err, store_failure(store));
    if (!store->data.writable || !store->manifest.file.writable)
        return error_set(err, ERROR_REFUSED,
                         "%s is read-only. To change the store, make it and its manifest writable",
                         store->data.writable ? store->manifest.file.path : store->path);
    if (check_untouched(store, err) != 0)
        return store_fail(store, err);
    /* On a full disk the line may still fit in what an earlier run set aside. */
    if (manifest_reserve(&store->manifest, HISTORY_SIZE_LIMIT, true, err) != 0)
        error_clear(err);
    store->cannot_reserve = store->manifest.cannot_reserve;
    struct buffer open = {0};
    history_write_open(&open, store->mode, store->data.opened.inode);
    int result = manifest_append(&store->manifest, store->catalog->commit, &open, err);
    vec_free(&open);
    if (result != 0)
        return err->code == ERROR_NO_SPACE ? -1 : store_fail(store, err);
    /* h5py's mode "w" would empty the file before it notices our lock. */
    (void)store->io->set_mode(store->io, store->path, store->mode & ~0222U);
    if (!store->publisher.stale) /* a file that has lost data must not grow yet */
        publish_take_spare(store);
    atomic_store(&store->writing, true);
    return 0;
}

int commit_prepare(struct store *store, uint64_t size, bool urgent, struct error *err)
{
    if (commit_begin_writing(store, err) != 0)
        return -1;
    uint64_t results = store->group.unrecorded_results + 1;
    size += store->group.operations.count + results * RECORD_SIZE_LIMIT;
    uint64_t margin = urgent ? URGENT_ROOM_MARGIN : ROOM_MARGIN;
    if (store->cannot_reserve &&
        room_check(store, size + ranges_size(&store->group.new_tiles) + margin, err) != 0)
        return -1;
    if (manifest_reserve(&store->manifest, size, urgent, err) == 0)
        return 0;
    error_clear(err);
    space_punch(store->space); /* what is set aside for data may be all that the disk has left */
    return manifest_reserve(&store->manifest, size, urgent, err);
}

void commit_release(struct store *store)
{
    if (store->catalog->last_release < store->catalog->commit)
        return;
    tile_cache_forget(store->tiles, &store->catalog->released);
    space_release(store->space, store->catalog);
}

int commit_change(struct store *store, json_t *operations, bool urgent, struct error *err)
{
    struct buffer text = {0};
    size_t count = json_array_size(operations);
    for (size_t i = 0; i < count; i++)
        record_write(&text, json_array_get(operations, i));
    int result = commit_prepare(store, text.count, urgent, err);
    if (result == 0) {
        store->catalog->commit++;
        buffer_add(&store->group.operations, text.items, text.count);
        for (size_t i = 0; result == 0 && i < count; i++)
            if (record_apply(store->catalog, json_array_get(operations, i), err) != 0)
                result = store_fail(store, err);
        commit_release(store);
    }
    vec_free(&text);
    json_decref(operations);
    return result;
}

void commit_compact(struct store *store)
{
    struct manifest *manifest = &store->manifest;
    uint64_t allowance = MAX(store->compaction_floor, manifest->base_size / 2);
    if (manifest->size < MAX(manifest->base_size + allowance, store->compact_after) ||
        !atomic_load(&store->writing) || store->publisher.stale || store_failure(store) != NULL)
        return;
    struct buffer last = {0};
    struct error err = {0};
    history_write_open(&last, store->mode, store->data.opened.inode);
    history_write_header(&last, &store->publisher.live);
    store->compact_after = 0;
    uint64_t inode = manifest->file.opened.inode;
    if (manifest_rewrite(manifest, store->catalog, store->publisher.live.commit, &last, &err) !=
        0) {
        if (manifest->file.opened.inode != inode) { /* it is unknown which one a crash would keep */
            store_fail(store, &err);
        } else {
            log_line("%s. The manifest is compacted later", err.message);
            store->compact_after = manifest->size + allowance;
        }
    }
    error_clear(&err);
    vec_free(&last);
}

static void count_commit(struct store *store, const struct request *request, double now)
{
    double seconds = now - request->private.submitted;
    store->counted.commits++;
    histogram_add(&store->counted.commit_seconds, seconds);
    for (uint32_t i = 0; i < request->commit.part_count; i++) {
        struct dataset *dataset = catalog_dataset(store->catalog, request->commit.parts[i].dataset);
        if (dataset != NULL)
            dataset->counted.commit_seconds += seconds;
    }
}

/* Replies to the group's requests, all with `err` if the group has failed. */
static void answer(struct store *store, const struct error *err)
{
    struct group *group = &store->group;
    for (struct request *read; (read = queue_pop(&group->reads)) != NULL;) {
        if (err->code == ERROR_NONE)
            request_start_read(store, read);
        else
            queue_push(&group->answered, read);
    }
    double now = store_now(store);
    for (struct request *request = group->answered.head; request != NULL; request = request->next) {
        if (err->code != ERROR_NONE)
            error_format(&request->error, err->code, "%s", err->message);
        else if (request->message == NULL && request->error.code == ERROR_NONE)
            count_commit(store, request, now);
    }
    store_finish(store, &group->answered);
}

static void set_busy_since(struct store *store, double since)
{
    pthread_mutex_lock(&store->lock);
    store->busy_since = since;
    pthread_mutex_unlock(&store->lock);
}

bool commit_step(struct store *store)
{
    request_queue requests = {0};
    pthread_mutex_lock(&store->lock);
    struct job *jobs = store->lanes[LANE_COMMIT].jobs.head;
    store->lanes[LANE_COMMIT].jobs.head = NULL;
    for (int n = 0; n < GROUP_LIMIT && request_is_ready(store->submitted.head); n++) {
        struct request *request = queue_pop(&store->submitted);
        queue_push(&requests, request);
    }
    pthread_mutex_unlock(&store->lock);
    double now = store_now(store);
    if (jobs == NULL && requests.head == NULL && now < publish_due_at(store))
        return false;

    set_busy_since(store, now);
    for (struct job *next = NULL; jobs != NULL; jobs = next) {
        next = jobs->next;
        jobs->run(store, jobs);
    }
    for (struct request *request; (request = queue_pop(&requests)) != NULL;)
        request_serve(store, request);
    struct error err = {0};
    (void)commit_group(store, &err);
    answer(store, &err);
    error_clear(&err);
    publish_advance(store);
    commit_compact(store);
    set_busy_since(store, 0);
    return true;
}
