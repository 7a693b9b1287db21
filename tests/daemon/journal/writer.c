#include "tests/daemon/journal/writer.h"

#include "tests/daemon/journal/census.h"
#include "tests/daemon/journal/crashes.h"
#include "tests/daemon/journal/edits.h"
#include "tests/sim/dice.h"
#include "tests/sim/trace.h"

#include <errno.h>
#include <inttypes.h>
#include <math.h>

#define WRITE_PERMISSIONS 0222U

enum {
    OPENS = 5
};

struct writer {
    uint64_t dice;
    struct disk *disk;
    struct journal_limits limits;
    struct editor editor;
    struct promise promise;
    struct crashes crashes;
    unsigned every;
    bool recovering;
    double published_at;      /* no earlier than the end of the last publish since the open */
    unsigned crash_countdown; /* in calls that change the disk, or 0 */
    struct disk *crashed;     /* what the workload goes on from, once that has run out */
    struct error err;
};

/* Crashes and trouble */

static void judge_crashes(struct writer *writer)
{
    if (dice_one_in(&writer->crashes.dice, writer->every))
        crashes_judge(&writer->crashes, &writer->promise, writer->disk, writer->recovering);
}

static void watch(void *context, const char *call)
{
    struct writer *writer = context;
    log_line(" calls %s", call);
    judge_crashes(writer);
    if (writer->crash_countdown == 0 || --writer->crash_countdown > 0)
        return;
    bool kills = writer->promise.unsynced || dice_one_in(&writer->dice, 2);
    log_line("the workload goes on from a %s", kills ? "kill" : "power cut");
    writer->crashed =
        kills ? disk_after_kill(writer->disk) : disk_after_power_cut(writer->disk, &writer->dice);
    writer->disk->dead = true;
    census_add(SAW_CRASH_AND_GO_ON);
}

static void take_disk(struct writer *writer, struct disk *disk)
{
    if (writer->disk != NULL)
        disk_free(writer->disk);
    writer->disk = disk;
    writer->crashed = NULL;
    writer->crash_countdown = 0;
    disk->watch = watch;
    disk->watch_context = writer;
}

static void plan_fault(struct writer *writer, unsigned calls, unsigned within)
{
    struct disk *disk = writer->disk;
    disk->fault.calls = calls;
    disk->fault.countdown = 1 + dice_below(&writer->dice, writer->recovering ? 6 : within);
    disk->fault.error = dice_one_in(&writer->dice, 2) ? EIO : ENOSPC;
    disk->fault.lasting = dice_one_in(&writer->dice, 2);
    log_line("call %u of kind %u will fail", disk->fault.countdown, calls);
}

static void plan_trouble(struct writer *writer)
{
    struct disk *disk = writer->disk;
    uint64_t *dice = &writer->dice;
    disk->short_calls = dice_one_in(dice, 4);
    census_add_if(disk->short_calls, SAW_SHORT_CALLS);
    unsigned choice = dice_below(dice, 13);
    if (choice < 2) {
        writer->crash_countdown = 1 + dice_below(dice, 60);
    } else if (choice < 5) {
        disk->capacity = disk_used_blocks(disk) + dice_below(dice, 40);
        log_line("the disk has %" PRIu64 " blocks", disk->capacity);
    } else if (choice == 5) {
        plan_fault(writer, CALL_READ, 40);
    } else if (choice == 6) {
        plan_fault(writer, CALL_WRITE, 30);
    } else if (choice == 7) {
        plan_fault(writer, CALL_OTHER, 10);
    } else if (choice < 10 && !writer->promise.unsynced) { /* which would lose the base file */
        plan_fault(writer, CALL_SYNC, 20);
    }
}

/* Whether the disk is only full, and has let the engine reserve room. */
static bool lacks_only_room(const struct writer *writer)
{
    const struct disk *disk = writer->disk;
    return !disk->dead && !disk->fault.struck && !disk->cannot_reserve;
}

/* A call has failed, which it may only for the trouble that was planned. */
static void explain_failure(struct writer *writer)
{
    const struct disk *disk = writer->disk;
    log_line("fails: %s", writer->err.message);
    if (writer->err.code == ERROR_NO_SPACE && disk->capacity != DISK_CAPACITY)
        census_add(disk->cannot_reserve ? SAW_FULL_DISK_UNRESERVED : SAW_FULL_DISK);
    else if (!disk->dead && !disk->fault.struck)
        trace_fail("a call fails on a sound disk: %s", writer->err.message);
    census_add_if(disk->fault.calls == CALL_READ, SAW_FAILED_READ);
    census_add_if(disk->fault.calls == CALL_WRITE, SAW_FAILED_WRITE);
    census_add_if(disk->fault.calls == CALL_SYNC, SAW_FAILED_SYNC);
    census_add_if(disk->fault.calls == CALL_OTHER, SAW_FAILED_CHANGE);
    error_clear(&writer->err);
}

/* Committing */

static bool file_shows_latest(const struct writer *writer)
{
    struct image file = image_of(writer->disk, DISK_STORE);
    bool shows = image_begins_with(&file, promise_latest(&writer->promise));
    image_free(&file);
    return shows;
}

/* J3, J5: after a commit or a timed publish. */
static void check_published(struct writer *writer, bool must_be)
{
    struct promise *promise = &writer->promise;
    double delay = journal_publish_delay(writer->editor.journal);
    promise->may_be_marked = false;
    if (isinf(delay)) {
        promise->shown = promise->acknowledged;
        if (!file_shows_latest(writer))
            trace_fail("J3: no publish is due, but the file does not show the last commit");
    } else if (must_be || delay > writer->published_at + 1 - writer->disk->clock + 1e-6) {
        trace_fail("J3: the publish is put off for too long, by %g s", delay);
    } else {
        census_add(SAW_DEFERRED_PUBLISH);
    }
    if (disk_find(writer->disk, DISK_JOURNAL) == NULL)
        return;
    if (mode_of(writer->disk, DISK_STORE) != (promise->mode & ~WRITE_PERMISSIONS))
        trace_fail("J5: a file with a journal may be written to");
    if (mode_of(writer->disk, DISK_JOURNAL) != promise->mode)
        trace_fail("the journal is not as private as its file");
}

static void count_commit(const struct writer *writer, bool changes)
{
    census_add(SAW_COMMIT);
    census_add_if(!changes, SAW_EMPTY_COMMIT);
    census_add_if(writer->promise.unsynced, SAW_UNSYNCED_BASE);
    census_add_if(writer->editor.superblock > 0, SAW_USER_BLOCK);
    census_add_if(writer->editor.image.length < BLOCK, SAW_SHORT_FILE);
    census_add_if(journal_replaces(writer->editor.journal), SAW_REPLACEMENT);
}

static int commit(struct writer *writer, bool last)
{
    struct editor *editor = &writer->editor;
    struct promise *promise = &writer->promise;
    if (edits_stamp(editor, &writer->err) != 0)
        return -1;
    census_watch_entries(&editor->written, promise_latest(promise)->length);
    count_commit(writer, promise_add(promise, &editor->image));
    log_line("commit %zu%s", promise->commits.count - 1, last ? ", the last" : "");
    bool overdue = writer->disk->clock >= writer->published_at + 1;
    promise->may_be_marked = true;
    int result = journal_commit(editor->journal, last, &writer->err);
    census_watch_entries(NULL, 0);
    vec_free(&editor->written);
    if (result != 0 || writer->disk->dead)
        return -1;
    promise->acknowledged = promise->commits.count - 1;
    promise->unsynced = false;
    if (!last) {
        check_published(writer, overdue);
        if (isinf(journal_publish_delay(editor->journal)))
            writer->published_at = writer->disk->clock;
    }
    return 0;
}

/* Lets time pass, and publishes when that is due, as the daemon does. */
static int pause_writing(struct writer *writer)
{
    struct journal *journal = writer->editor.journal;
    writer->disk->clock += dice_one_in(&writer->dice, 2) ? 0.3 : 1.01;
    if (journal_publish_delay(journal) > 0)
        return 0;
    log_line("timed publish");
    census_add_if(writer->editor.written.count > 0, SAW_PUBLISH_IN_TRANSACTION);
    writer->promise.may_be_marked = true;
    if (journal_publish(journal, &writer->err) != 0 || writer->disk->dead)
        return -1;
    check_published(writer, true);
    writer->published_at = writer->disk->clock;
    return 0;
}

static int transact(struct writer *writer)
{
    static const unsigned lengths[] = {0, 1, 1, 1, 2, 2, 3, 5, 9};
    uint64_t *dice = &writer->dice;
    for (unsigned left = lengths[dice_below(dice, COUNT_OF(lengths))]; left > 0; left--) {
        writer->disk->calls = 0;
        if (edits_change(&writer->editor, &writer->err) != 0 ||
            (dice_one_in(dice, 2) && edits_read(&writer->editor, &writer->err) != 0) ||
            (dice_one_in(dice, 6) && pause_writing(writer) != 0))
            return -1;
    }
    return 0;
}

static int commit_no_superblock(struct writer *writer)
{
    if (edits_stamp(&writer->editor, &writer->err) != 0 ||
        edits_spoil_superblock(&writer->editor, &writer->err) != 0)
        return -1;
    if (journal_commit(writer->editor.journal, false, &writer->err) == 0)
        trace_fail("J4: a commit without a superblock is accepted");
    if (writer->err.code != ERROR_REFUSED)
        return -1;
    error_clear(&writer->err);
    census_add(SAW_NO_SUPERBLOCK);
    return 0;
}

/* All between the open and the close. */
static int write_file(struct writer *writer)
{
    for (unsigned left = dice_below(&writer->dice, 9); left > 0; left--) {
        if (transact(writer) != 0 || commit(writer, false) != 0)
            return -1;
        judge_crashes(writer);
    }
    if (transact(writer) != 0)
        return -1;
    unsigned ending = dice_below(&writer->dice, 8);
    if (ending == 0)
        return commit_no_superblock(writer);
    if (ending < 3) {
        census_add_if(writer->editor.written.count > 0, SAW_CLOSE_THAT_DISCARDS);
        return 0;
    }
    census_add(SAW_CLOSE_AFTER_COMMIT);
    return commit(writer, true);
}

/* Opening and closing */

/* The file is plain, and so tells which of the commits in doubt took effect. */
static void learn_outcome(struct writer *writer)
{
    struct promise *promise = &writer->promise;
    promise_keep_up_to(promise, promise_check_recovered(promise, writer->disk).stop - 1);
    promise->may_be_marked = false;
}

static uint64_t pick_superblock(struct writer *writer)
{
    static const uint64_t offsets[] = {0, 0, 0, 0, 512, 2048, 4096, 8192};
    uint64_t offset = offsets[dice_below(&writer->dice, COUNT_OF(offsets))];
    return offset < writer->editor.most ? offset : 0;
}

static void begin_editing(struct writer *writer, enum journal_mode mode)
{
    struct editor *editor = &writer->editor;
    const struct image *latest = promise_latest(&writer->promise);
    bool is_new = mode == JOURNAL_REPLACE || latest->length == 0;
    if (journal_is_new(editor->journal) != is_new)
        trace_fail("J6: the journal is wrong about whether the file is new");
    image_free(&editor->image);
    vec_free(&editor->written);
    if (!is_new)
        editor->image = image_copy(latest);
    editor->superblock = is_new ? pick_superblock(writer) : image_superblock(latest);
    writer->published_at = -INFINITY;
}

/* The errno with which h5py would refuse the mode, or 0. */
static int refusal_of(enum journal_mode mode, bool exists)
{
    if (exists)
        return mode == JOURNAL_CREATE ? EEXIST : 0;
    return mode == JOURNAL_READ || mode == JOURNAL_UPDATE ? ENOENT : 0;
}

static bool open_file(struct writer *writer, enum journal_mode mode)
{
    log_line("open in mode %d", mode);
    struct disk *disk = writer->disk;
    struct journal_options options = {&disk->io, DISK_STORE, mode, writer->limits};
    int refusal = refusal_of(mode, disk_find(disk, DISK_STORE) != NULL);
    writer->promise.may_be_marked |= writer->recovering;
    bool opened = journal_open(&options, &writer->editor.journal, &writer->err) == 0;
    if (opened && refusal != 0)
        trace_fail("an open that h5py would refuse succeeds");
    if (opened && !disk->dead) {
        learn_outcome(writer);
        begin_editing(writer, mode);
        census_add(SAW_OPEN_TO_READ + mode);
    } else if (opened) {
        (void)journal_close(writer->editor.journal, &writer->err);
    } else if (refusal != 0 && writer->err.number == refusal) {
        census_add(SAW_OPEN_REFUSED);
    } else {
        census_add_if(writer->recovering, SAW_FAILED_RECOVERY);
        explain_failure(writer);
    }
    error_clear(&writer->err);
    return opened && !disk->dead;
}

static void check_stays_failed(struct writer *writer)
{
    struct journal *journal = writer->editor.journal;
    if (journal_write(journal, "x", 1, 0, &writer->err) == 0 ||
        journal_commit(journal, false, &writer->err) == 0)
        trace_fail("the journal goes on after a failure");
    error_clear(&writer->err);
}

static void close_file(struct writer *writer)
{
    log_line("close");
    struct promise *promise = &writer->promise;
    promise->may_be_marked = true;
    if (journal_close(writer->editor.journal, &writer->err) != 0) {
        if (lacks_only_room(writer))
            trace_fail("J7: the close fails: %s", writer->err.message);
        explain_failure(writer);
    } else if (!writer->disk->dead) {
        learn_outcome(writer);
        promise->shown = promise->acknowledged;
    }
}

static void use_file(struct writer *writer, enum journal_mode mode)
{
    writer->recovering = disk_find(writer->disk, DISK_JOURNAL) != NULL;
    plan_trouble(writer);
    bool opened = open_file(writer, mode);
    writer->recovering = false;
    if (!opened)
        return;
    int result =
        mode == JOURNAL_READ ? edits_read(&writer->editor, &writer->err) : write_file(writer);
    if (result != 0 && !writer->disk->dead) {
        explain_failure(writer);
        check_stays_failed(writer);
    }
    close_file(writer);
    error_clear(&writer->err);
    if (mode != JOURNAL_READ && !writer->disk->dead && writer->disk->fault.calls == 0 &&
        disk_find(writer->disk, DISK_JOURNAL) == NULL)
        promise_check_tidy(writer->disk);
}

/* Other programs */

/* Writes the whole file as stock h5py would, which syncs neither it nor its folder. */
static void put_file(struct writer *writer, uint64_t superblock, bool syncs)
{
    uint64_t least = superblock + 2 * STAMP_SIZE;
    struct image image = image_random(
        &writer->dice, least + dice_below(&writer->dice, writer->editor.most), superblock);
    log_line("another program writes %" PRIu64 " bytes%s", image.length, syncs ? ", synced" : "");
    struct io *io = &writer->disk->io;
    writer->disk->watch = NULL;
    int fd = io->open(io, DISK_STORE, IO_WRITE | IO_CREATE);
    if (fd < 0 || io->set_mode(io, DISK_STORE, writer->promise.mode) != 0 ||
        io->set_length(io, fd, 0) != 0 || io->write(io, fd, image.bytes, image.length, 0) < 0 ||
        (syncs && io->sync(io, fd) != 0))
        trace_fail("another program cannot write the closed file");
    io->close(io, fd);
    writer->disk->watch = watch;
    (void)promise_add(&writer->promise, &image);
    writer->promise.acknowledged = writer->promise.shown = writer->promise.commits.count - 1;
    image_free(&image);
}

static void begin_with_file(struct writer *writer)
{
    static const uint32_t modes[] = {0600, 0640, 0644, 0664};
    writer->promise.mode = modes[dice_below(&writer->dice, COUNT_OF(modes))];
    writer->promise.unsynced = dice_one_in(&writer->dice, 2);
    put_file(writer, pick_superblock(writer), !writer->promise.unsynced);
    if (!writer->promise.unsynced) {
        writer->disk->watch = NULL;
        (void)writer->disk->io.sync_folder(&writer->disk->io, DISK_STORE);
        writer->disk->watch = watch;
    }
}

/* The removal of our journal is not durable yet, so a power cut may put it beside the new bytes. */
static void edit_closed_file(struct writer *writer)
{
    const struct promise *promise = &writer->promise;
    if (promise->may_be_marked || promise->acknowledged + 1 < promise->commits.count ||
        promise_latest(promise)->length == 0 || promise->unsynced)
        return;
    put_file(writer, image_superblock(promise_latest(promise)), true);
    census_add(SAW_EDIT_BETWEEN_OPENS);
    judge_crashes(writer);
}

/* The workload */

static enum journal_mode pick_mode(struct writer *writer)
{
    static const enum journal_mode modes[] = {
        JOURNAL_READ,    JOURNAL_UPDATE, JOURNAL_UPDATE,           JOURNAL_UPDATE,
        JOURNAL_REPLACE, JOURNAL_CREATE, JOURNAL_UPDATE_OR_CREATE, JOURNAL_UPDATE_OR_CREATE};
    return modes[dice_below(&writer->dice, COUNT_OF(modes))];
}

static void plan(struct writer *writer)
{
    static const uint64_t sizes[] = {1500, 6 * BLOCK, 24 * BLOCK, 24 * BLOCK, 48 * BLOCK};
    uint64_t *dice = &writer->dice;
    writer->editor.dice = dice;
    writer->editor.most = sizes[dice_below(dice, COUNT_OF(sizes))];
    writer->limits.small = dice_below(dice, 4);
    writer->limits.pages = 2 + dice_below(dice, dice_one_in(dice, 2) ? 4 : 24);
    writer->limits.log = 2 * (writer->limits.pages + 3) + dice_below(dice, 16);
    writer->limits.window = 1 + dice_below(dice, 8);
    writer->limits.ranges = 1 + dice_below(dice, 4);
    writer->disk->cannot_reserve = dice_one_in(dice, 4);
    writer->promise.mode = 0644;
    (void)promise_add(&writer->promise, &(struct image){0});
    if (dice_one_in(dice, 2))
        begin_with_file(writer);
}

void writer_run(uint64_t seed, unsigned every)
{
    trace_cut(0);
    log_line("seed %" PRIu64, seed);
    struct writer writer = {.dice = seed, .crashes.dice = ~seed, .every = every};
    take_disk(&writer, disk_new(seed + (UINT64_C(1) << 63)));
    plan(&writer);
    for (int opens = 0; opens < OPENS; opens++) {
        use_file(&writer, pick_mode(&writer));
        if (!writer.disk->dead)
            judge_crashes(&writer);
        /* Each open is a new process, which finds the disk mended. */
        take_disk(&writer, writer.crashed != NULL ? writer.crashed : disk_after_kill(writer.disk));
        if (disk_find(writer.disk, DISK_JOURNAL) == NULL && dice_one_in(&writer.dice, 6))
            edit_closed_file(&writer);
    }
    disk_free(writer.disk);
    crashes_free(&writer.crashes);
    promise_free(&writer.promise);
    image_free(&writer.editor.image);
    vec_free(&writer.editor.written);
}
