#include "daemon/store/publish.h"

#include "base/log.h"
#include "base/text.h"
#include "daemon/store/build.h"
#include "daemon/store/requests.h"

#include <math.h>

/* Publishes take this share of the time, once they have used up a first allowance. */
#define TIME_SHARE 0.05
#define ALLOWANCE_SECONDS 0.05
#define PINNED_INTERVAL 30.0
#define RETRY_INTERVAL 2.0

static uint64_t waste_limit(const struct space_report *report)
{
    return MAX(16 * MIB, report->used / 100);
}

static bool is_behind(const struct store *store)
{
    return store->publisher.stale || store->publisher.live.commit < store->catalog->commit;
}

double publish_due_at(struct store *store)
{
    struct publisher *publisher = &store->publisher;
    if (publisher->build != NULL || !is_behind(store) || !atomic_load(&store->writing) ||
        store_failure(store) != NULL)
        return INFINITY;
    if (publisher->waiters.head != NULL || publisher->pace == PACE_HURRIED)
        return 0;
    if (publisher->pace == PACE_GIVEN_UP)
        return INFINITY;
    if (publisher->postponed.code != ERROR_NONE)
        return publisher->failed_at + RETRY_INTERVAL;
    struct space_report report = space_report(store->space);
    if (report.dead_headers > waste_limit(&report)) {
        double look_again = fmax(publisher->last_start, publisher->looked_at) + 1;
        return fmin(look_again, publisher->last_start + PINNED_INTERVAL);
    }
    if (report.dying > waste_limit(&report) && report.dead == 0)
        return 0; /* only a publish lets replaced tiles be reused */
    return publisher->debt_at + (publisher->debt - ALLOWANCE_SECONDS) / TIME_SHARE;
}

static void add_debt(struct store *store, double seconds)
{
    struct publisher *publisher = &store->publisher;
    double now = store_now(store);
    publisher->debt = fmax(0, publisher->debt - (now - publisher->debt_at) * TIME_SHARE) + seconds;
    publisher->debt_at = now;
}

static void return_spare(struct store *store)
{
    struct range *spare = &store->publisher.spare;
    space_return(store->space, spare->start, range_size(*spare));
    *spare = (struct range){0, 0};
}

void publish_take_spare(struct store *store)
{
    uint64_t last = range_size(store->publisher.live.blocks);
    uint64_t sizes[] = {block_ceil(last + MAX(last / 4, 256 * KIB)), last};
    struct error ignored = {0};
    uint64_t address = 0;
    for (size_t i = 0; i < COUNT_OF(sizes) && range_size(store->publisher.spare) == 0; i++)
        if (sizes[i] > 0 && space_take(store->space, sizes[i], &address, &ignored) == 0)
            store->publisher.spare = (struct range){address, address + sizes[i]};
    error_clear(&ignored);
}

static void end_build(struct store *store)
{
    struct build *build = store->publisher.build;
    store->publisher.spare = build->room;
    store->publisher.build = NULL;
    store->publisher.recorded = false;
    snapshot_free(build->snapshot);
    error_clear(&build->error);
    free(build);
}

static void fail_waiters(struct store *store, const struct error *err)
{
    for (struct request *request; (request = queue_pop(&store->publisher.waiters)) != NULL;) {
        error_format(&request->error, err->code, "%s", err->message);
        request_finish(store, request);
    }
}

static bool complete_waiter(struct store *store, struct request *request);

/* An error would tell the client that a change which is committed was not made (I5), so the
 * reply only mentions it. */
static void release_changes(struct store *store, const struct error *why)
{
    request_queue waiters = store->publisher.waiters;
    store->publisher.waiters.head = NULL;
    for (struct request *request; (request = queue_pop(&waiters)) != NULL;) {
        if (request_only_publishes(request)) {
            queue_push(&store->publisher.waiters, request);
            continue;
        }
        if (request->private.trims == TRIM_MOVES)
            request->private.trims = TRIM_CUTS;
        complete_waiter(store, request);
        json_object_set_new(request->reply, "publish_error", error_to_json(why));
        request_finish(store, request);
    }
}

static void postpone(struct store *store, const struct error *why)
{
    struct error *postponed = &store->publisher.postponed;
    bool is_news = postponed->code == ERROR_NONE && store_failure(store) == NULL;
    error_format(postponed, why->code,
                 "%s: every commit is safe, but the file does not show the latest yet: %s",
                 store->path, why->message);
    if (is_news)
        log_line("%s", postponed->message);
    store->publisher.failed_at = store_now(store);
    if (store->publisher.pace == PACE_HURRIED)
        store->publisher.pace = PACE_GIVEN_UP;
    if (store_failure(store) == NULL)
        release_changes(store, why);
    fail_waiters(store, store_failure(store) != NULL ? store_failure(store) : postponed);
}

/* On the commit thread: the header joins the group like any other data. */
static void record_build(struct store *store, struct job *job)
{
    struct build *build = (struct build *)job;
    if (build->error.code == ERROR_NONE &&
        commit_prepare(store, HISTORY_SIZE_LIMIT, true, &build->error) == 0) {
        history_write_header(&store->group.operations, &build->header);
        store->group.wrote_data = store->publisher.recorded = true;
        build->recorded_at = store_now(store);
        return;
    }
    postpone(store, &build->error);
    end_build(store);
}

static void run_build(struct store *store, struct job *job)
{
    build_header(store, (struct build *)job);
    job->run = record_build;
    lanes_push(store, LANE_COMMIT, job);
}

static void start_build(struct store *store)
{
    struct publisher *publisher = &store->publisher;
    struct build *build = memory_zeroed(sizeof *build);
    publisher->last_start = store_now(store);
    build->job.run = run_build;
    build->snapshot = snapshot_take(store->catalog);
    build->room = publisher->spare;
    build->metadata_size = publisher->metadata_size;
    build->seconds = store_now(store) - publisher->last_start;
    publisher->spare = (struct range){0, 0};
    publisher->build = build;
    lanes_push(store, LANE_BUILD, &build->job);
}

/* I1: the rest of the first block, where a foreign file may have data, is written unchanged. */
static int write_superblock(struct store *store, const struct header *header, struct error *err)
{
    char *block = memory_blocks(BLOCK);
    int result = file_read(&store->data, block, BLOCK, 0, err);
    memcpy(block, header->superblock, SUPERBLOCK_SIZE);
    if (result == 0)
        result = file_write(&store->data, block, BLOCK, 0, err);
    free(block);
    return result == 0 ? file_sync(&store->data, err) : -1;
}

static void switch_header(struct store *store)
{
    struct publisher *publisher = &store->publisher;
    struct build *build = publisher->build;
    struct error err = {0};
    if (store_failure(store) != NULL || write_superblock(store, &build->header, &err) != 0) {
        if (err.code != ERROR_NONE)
            store_fail(store, &err);
        error_clear(&err);
        end_build(store);
        return;
    }
    space_published(store->space, &build->header, publisher->live.blocks);
    publisher->live = build->header;
    publisher->stale = false;
    publisher->metadata_size = build->metadata_size;
    error_clear(&publisher->postponed);
    store->counted.publishes++;
    add_debt(store, build->seconds + store_now(store) - build->recorded_at);
    build->room.start = build->header.blocks.stop;
    end_build(store);
    return_spare(store);
    publish_take_spare(store);
}

bool publish_move_down(struct store *store)
{
    struct range blocks = store->publisher.live.blocks;
    return_spare(store);
    space_reclaim(store->space);
    struct ranges used = catalog_used_space(store->catalog);
    uint64_t data_end = MAX(ranges_end(&used), store->catalog->foreign_end);
    vec_free(&used);
    uint64_t size = range_size(blocks) + 64 * KIB;
    bool moves =
        blocks.start > data_end + size && space_has_room_below(store->space, size, blocks.start);
    store->publisher.stale = store->publisher.stale || moves;
    return moves;
}

int publish_trim(struct store *store, uint64_t *freed, struct error *err)
{
    return_spare(store);
    space_reclaim(store->space);
    struct io_stat before = {0};
    struct io_stat after = {0};
    (void)store->io->stat(store->io, store->data.fd, &before);
    if (commit_check_files(store, err) != 0 || space_cut(store->space, err) != 0)
        return store_fail(store, err);
    space_punch(store->space);
    (void)store->io->stat(store->io, store->data.fd, &after);
    *freed = before.allocated - MIN(before.allocated, after.allocated);
    return 0;
}

/* False if the request has to wait for one more header. */
static bool complete_waiter(struct store *store, struct request *request)
{
    if (request->private.trims == TRIM_MOVES) {
        request->private.trims = TRIM_CUTS;
        if (store->publisher.build == NULL && publish_move_down(store))
            return false;
    }
    uint64_t freed = 0;
    if (request->private.trims == TRIM_CUTS) {
        if (publish_trim(store, &freed, &request->error) != 0)
            return true;
        json_object_set_new(request->reply, "freed", number_json(freed));
    }
    request_reply_published(store, request);
    return true;
}

static void answer_waiters(struct store *store)
{
    struct publisher *publisher = &store->publisher;
    request_queue waiters = publisher->waiters;
    publisher->waiters.head = NULL;
    for (struct request *request; (request = queue_pop(&waiters)) != NULL;) {
        if (!publisher->stale && publisher->live.commit >= request->private.awaited &&
            complete_waiter(store, request))
            request_finish(store, request);
        else
            queue_push(&publisher->waiters, request);
    }
}

static bool is_due(struct store *store)
{
    struct publisher *publisher = &store->publisher;
    double now = store_now(store);
    if (now < publish_due_at(store))
        return false;
    publisher->looked_at = now;
    space_reclaim(store->space); /* the reader that slowed us down may have gone */
    return now >= publish_due_at(store);
}

void publish_advance(struct store *store)
{
    if (store->publisher.recorded)
        switch_header(store);
    if (store_failure(store) != NULL) {
        fail_waiters(store, store_failure(store));
        return;
    }
    answer_waiters(store);
    struct error err = {0};
    if (store->publisher.waiters.head != NULL && commit_begin_writing(store, &err) != 0)
        postpone(store, &err);
    error_clear(&err);
    if (is_due(store))
        start_build(store);
}

int publish_now(struct store *store, struct error *err)
{
    store->publisher.pace = PACE_HURRIED;
    lanes_drain(store);
    store->publisher.pace = PACE_STEADY;
    if (store_failure(store) != NULL)
        return error_copy(err, store_failure(store));
    if (is_behind(store) && store->publisher.postponed.code != ERROR_NONE)
        return error_copy(err, &store->publisher.postponed);
    return 0;
}

void publish_explain(struct store *store, json_t *notices)
{
    struct space_report report = space_reclaim(store->space);
    char *text = NULL;
    if (store->publisher.postponed.code != ERROR_NONE)
        text = memory_string(store->publisher.postponed.message);
    else if (report.blind && report.dead > 0)
        text = text_format("%s: %s of dead space cannot be reused, because readers cannot be "
                           "detected. That needs file leases, and the file must be this user's",
                           store->path, text_size(report.dead).text);
    else if (report.dead_headers > waste_limit(&report))
        text = text_format("%s: a reader that keeps the file open pins %s of old headers, so the "
                           "file shows new chunks only every %.0f s. Close it to catch up",
                           store->path, text_size(report.dead_headers).text, PINNED_INTERVAL);
    if (text != NULL)
        json_array_append_new(notices, text_json(text));
    free(text);
}
