#include "daemon/store/publisher.h"

#include "base/workers.h"
#include "daemon/store/build.h"
#include "daemon/store/tidy.h"

#include <assert.h>
#include <math.h>

/* Publishes take this share of the time, once they have used up a first allowance. */
#define TIME_SHARE 0.05
#define ALLOWANCE_SECONDS 0.05
#define RETRY_SECONDS 2.0
#define PINNED_PUBLISH_SECONDS 30.0
/* Where old headers are never reused, this bounds those that a slow writer leaves: 1 GiB a day. */
#define WASTED_BYTES_PER_SECOND (12 * KIB)
/* A publish is also charged for the copies that its seals cause, at about this rate. */
#define COPIED_BYTES_PER_SECOND (200 * MIB)

enum pace {
    PACE_STEADY,
    PACE_HURRIED,  /* for a start or a stop, which tries once */
    PACE_GIVEN_UP, /* that try has failed */
};

struct publisher {
    struct job job; /* goes to the build thread and back */
    struct committer *committer;
    const struct resources *resources;
    struct publisher_report report;
    struct tidying tidying;
    struct build build; /* the build thread's while it has the job */
    struct error setback;
    bool setback_is_new;

    enum pace pace;
    double started_at, recorded_at, failed_at;
    double looked_at; /* for readers */
    /* The time that publishes have taken, less their share of the time up to `spent_at`. */
    double spent, spent_at;
    /* The committer's count of copied bytes: at the last snapshot, at that of the live header, and
     * at that of the last header which left no dead space. */
    uint64_t copied_at_snapshot, copied_at_live, copied_at_reuse;
    uint64_t copied_last; /* between the snapshots of the last two headers */
};

struct publisher *publisher_new(struct committer *committer, const struct header *live,
                                bool live_will_do)
{
    struct publisher publisher = {.committer = committer,
                                  .resources = committer_resources(committer),
                                  .report = {PUBLISHER_IDLE, *live, live_will_do, 0},
                                  .tidying = {.trusted = live_will_do ? live->commit : 0}};
    return memory_copy(&publisher, sizeof publisher);
}

void publisher_free(struct publisher *publisher)
{
    assert(publisher->report.state == PUBLISHER_IDLE);
    error_clear(&publisher->setback);
    free(publisher);
}

static double now(const struct publisher *publisher)
{
    struct io *io = publisher->resources->data->io;
    return io->now(io);
}

static bool has_failed(const struct publisher *publisher)
{
    return failure_get(publisher->resources->failure) != NULL;
}

const struct publisher_report *publisher_report(const struct publisher *publisher)
{
    assert(worker_is(WORKER_COMMIT));
    return &publisher->report;
}

bool publisher_shows(const struct publisher *publisher, uint64_t commit)
{
    return publisher->report.live_will_do && publisher->report.live.commit >= commit;
}

static bool is_behind(const struct publisher *publisher)
{
    return !publisher_shows(publisher, committer_catalog(publisher->committer)->commit);
}

static uint64_t waste_limit(const struct room_report *report)
{
    return MAX(16 * MIB, report->space.used / 100);
}

static uint64_t copied(const struct publisher *publisher)
{
    return committer_counts(publisher->committer)->copied;
}

uint64_t publisher_pinned_size(const struct publisher *publisher, const struct room_report *report)
{
    uint64_t copies = publisher->copied_at_live - publisher->copied_at_reuse;
    return MIN(report->space.dead, report->space.dead_headers + copies);
}

bool publisher_is_pinned(const struct publisher *publisher, const struct room_report *report)
{
    return publisher_pinned_size(publisher, report) > waste_limit(report);
}

double publisher_pinned_seconds(const struct publisher *publisher)
{
    double bytes = (double)(range_size(publisher->report.live.blocks) + publisher->copied_last);
    bool for_good = room_report(publisher->resources->room).readers_undetectable;
    return fmax(PINNED_PUBLISH_SECONDS, for_good ? bytes / WASTED_BYTES_PER_SECOND : 0);
}

double publisher_due_at(const struct publisher *publisher, bool awaited)
{
    if (publisher->report.state == PUBLISHER_TIDYING)
        return 0;
    if (publisher->report.state != PUBLISHER_IDLE || !is_behind(publisher) ||
        !committer_is_writing(publisher->committer) || has_failed(publisher))
        return INFINITY;
    if (awaited || publisher->pace == PACE_HURRIED)
        return 0;
    if (publisher->pace == PACE_GIVEN_UP)
        return INFINITY;
    if (publisher->setback.code != ERROR_NONE)
        return publisher->failed_at + RETRY_SECONDS;
    struct room_report report = room_report(publisher->resources->room);
    if (publisher_is_pinned(publisher, &report)) {
        double look_again = fmax(publisher->started_at, publisher->looked_at) + 1;
        return fmin(look_again, publisher->started_at + publisher_pinned_seconds(publisher));
    }
    uint64_t copies = copied(publisher) - publisher->copied_at_live; /* it would cause more */
    if (report.space.dying > waste_limit(&report) + copies && report.space.dead == 0)
        return 0; /* only a publish lets replaced tiles be reused */
    return publisher->spent_at + (publisher->spent - ALLOWANCE_SECONDS) / TIME_SHARE;
}

static void spend(struct publisher *publisher, double seconds)
{
    double earned = (now(publisher) - publisher->spent_at) * TIME_SHARE;
    publisher->spent = fmax(0, publisher->spent - earned) + seconds;
    publisher->spent_at = now(publisher);
}

int publisher_check(const struct publisher *publisher, struct error *err)
{
    if (publisher->setback.code == ERROR_NONE)
        return 0;
    error_assign(err, &publisher->setback);
    return error_wrap(err, "%s: every commit is safe, but the file does not show the latest yet",
                      publisher->resources->data->path);
}

static void suffer_setback(struct publisher *publisher, const struct error *why)
{
    bool is_first = publisher->setback.code == ERROR_NONE && !has_failed(publisher);
    error_assign(&publisher->setback, why);
    publisher->setback_is_new = true;
    publisher->failed_at = now(publisher);
    if (publisher->pace == PACE_HURRIED)
        publisher->pace = PACE_GIVEN_UP;
    struct error explained = {0};
    if (is_first && publisher_check(publisher, &explained) != 0)
        publisher->resources->log(publisher->resources->data->path, &explained);
    error_clear(&explained);
}

const struct error *publisher_take_setback(struct publisher *publisher)
{
    bool is_new = publisher->setback_is_new;
    publisher->setback_is_new = false;
    return is_new ? &publisher->setback : NULL;
}

/* The room that the build has left over is the spare again. */
static void end_build(struct publisher *publisher)
{
    struct range spare = room_swap_spare(publisher->resources->room, publisher->build.room);
    assert(range_size(spare) == 0);
    snapshot_free(publisher->build.snapshot);
    error_clear(&publisher->build.error);
    publisher->report.state = PUBLISHER_IDLE;
}

static void record_header(struct job *job)
{
    struct publisher *publisher = (struct publisher *)job;
    struct build *build = &publisher->build;
    assert(publisher->report.state == PUBLISHER_BUILDING);
    if (build->error.code != ERROR_NONE ||
        committer_prepare(publisher->committer, HISTORY_RECORD_SIZE_LIMIT, URGENT, &build->error) !=
            0) {
        suffer_setback(publisher, &build->error);
        end_build(publisher);
        return;
    }
    committer_add(publisher->committer, (struct record){RECORD_HEADER, .header = build->header});
    committer_sync_data_first(publisher->committer);
    publisher->report.state = PUBLISHER_RECORDED;
    publisher->recorded_at = now(publisher);
}

static void run_build(struct job *job)
{
    struct publisher *publisher = (struct publisher *)job;
    build_header(publisher->resources, &publisher->build);
    job->run = record_header;
    work_queue_push(publisher->resources->queue, WORKER_COMMIT, job);
}

static void start_build(struct publisher *publisher)
{
    assert(committer_group_size(publisher->committer) == 0 && "I3: it shows only synced commits");
    double start = now(publisher);
    publisher->copied_at_snapshot = copied(publisher);
    publisher->build = (struct build){
        .snapshot = snapshot_take(committer_catalog(publisher->committer)),
        .room = room_swap_spare(publisher->resources->room, (struct range){0, 0}),
        .metadata_size = publisher->build.metadata_size,
    };
    publisher->build.seconds = now(publisher) - start;
    publisher->report.state = PUBLISHER_BUILDING;
    publisher->job.run = run_build;
    work_queue_push(publisher->resources->queue, WORKER_BUILD, &publisher->job);
}

/* Between two steps the commit thread serves a group. */
static void tidy_or_build(struct publisher *publisher)
{
    struct error err = {0};
    double start = now(publisher);
    bool failed = tidy_step(publisher->committer, &publisher->tidying, &err) != 0 ||
                  committer_write_tiles(publisher->committer, &err) != 0;
    spend(publisher, now(publisher) - start);
    if (failed) {
        suffer_setback(publisher, &err);
        publisher->report.state = PUBLISHER_IDLE;
    } else if (publisher->tidying.done) {
        start_build(publisher);
    }
    error_clear(&err);
}

static void start_tidying(struct publisher *publisher)
{
    publisher->started_at = now(publisher);
    publisher->tidying = (struct tidying){.trusted = publisher->tidying.trusted};
    publisher->report.state = PUBLISHER_TIDYING;
}

static bool is_due(struct publisher *publisher, bool awaited)
{
    double time = now(publisher);
    if (time < publisher_due_at(publisher, awaited))
        return false;
    publisher->looked_at = time;
    room_reclaim(publisher->resources->room); /* the reader that slowed us down may have gone */
    return time >= publisher_due_at(publisher, awaited);
}

void publisher_start_if_due(struct publisher *publisher, bool awaited)
{
    struct error err = {0};
    if (awaited && committer_begin_writing(publisher->committer, &err) != 0)
        suffer_setback(publisher, &err);
    else if (publisher->report.state == PUBLISHER_IDLE && is_due(publisher, awaited))
        start_tidying(publisher);
    error_clear(&err);
    if (publisher->report.state == PUBLISHER_TIDYING)
        tidy_or_build(publisher);
}

/* I1: the rest of the first block, where a foreign file may have data, is written unchanged. */
static int write_superblock(struct file *data, const struct header *header, struct error *err)
{
    char *block = memory_blocks(BLOCK);
    int result = file_read(data, block, BLOCK, 0, err);
    memcpy(block, header->superblock, SUPERBLOCK_SIZE);
    if (result == 0)
        result = file_write(data, block, BLOCK, 0, err);
    free(block);
    return result == 0 ? file_sync(data, err) : -1;
}

static void account_for_copies(struct publisher *publisher)
{
    publisher->copied_last = publisher->copied_at_snapshot - publisher->copied_at_live;
    publisher->copied_at_live = publisher->copied_at_snapshot;
    if (room_report(publisher->resources->room).space.dead == 0)
        publisher->copied_at_reuse = publisher->copied_at_live;
    spend(publisher, (double)publisher->copied_last / COPIED_BYTES_PER_SECOND);
}

void publisher_switch(struct publisher *publisher)
{
    assert(worker_is(WORKER_COMMIT));
    if (publisher->report.state != PUBLISHER_RECORDED)
        return;
    const struct resources *resources = publisher->resources;
    struct build *build = &publisher->build;
    assert((has_failed(publisher) || committer_group_size(publisher->committer) == 0) &&
           "I3: the superblock points only at a synced header");
    if (has_failed(publisher) ||
        write_superblock(resources->data, &build->header, &build->error) != 0) {
        if (build->error.code != ERROR_NONE)
            failure_set(resources->failure, &build->error);
        end_build(publisher);
        return;
    }
    room_published(resources->room, &build->header);
    publisher->report.live = build->header;
    publisher->report.live_will_do = true;
    publisher->report.publishes++;
    error_clear(&publisher->setback);
    publisher->tidying.trusted = build->header.commit;
    account_for_copies(publisher);
    spend(publisher, build->seconds + now(publisher) - publisher->recorded_at);
    build->room.start = build->header.blocks.stop;
    end_build(publisher);
    room_give_up_spare(resources->room); /* what is left over may be too small */
    room_keep_spare(resources->room);
}

void publisher_repeat(struct publisher *publisher)
{
    assert(publisher->report.state == PUBLISHER_IDLE);
    publisher->report.live_will_do = false;
}

int publisher_catch_up(struct publisher *publisher, struct error *err)
{
    publisher->pace = PACE_HURRIED;
    work_queue_drain(publisher->resources->queue);
    publisher->pace = PACE_STEADY;
    if (failure_check(publisher->resources->failure, err) != 0)
        return -1;
    return is_behind(publisher) ? publisher_check(publisher, err) : 0;
}
