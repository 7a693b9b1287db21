#include "tests/sim/hard_starts.h"

#include "base/endian.h"
#include "tests/sim/dice.h"
#include "tests/sim/tally.h"
#include "tests/sim/trace.h"
#include "tests/sim/trouble.h"

#include <assert.h>

#define SUPERBLOCK_ROOT 36 /* the offset of the root group's address */
/* From there on, in the largest stores. Headers may differ in just one. */
#define METADATA_BLOCKS 32

static struct disk *next_process(struct disk *disk)
{
    struct disk *next = disk_after_kill(disk);
    disk_free(disk);
    return next;
}

static bool is_behind(struct disk *disk, struct store *store)
{
    json_t *status = driver_ask(disk, store, json_pack("{ss}", "op", "status"));
    bool behind = json_integer_value(json_object_get(status, "unpublished")) > 0;
    json_decref(status);
    return behind;
}

static void excuse(const struct disk *disk, const char *what, struct error *err)
{
    log_line("%s", err->message);
    if (!disk->fault.struck && !(err->code == ERROR_NO_SPACE && disk->capacity < DISK_CAPACITY))
        trace_fail("the %s fails without a cause", what);
    error_clear(err);
}

struct disk *hard_start_slow(struct disk *disk, uint64_t *dice)
{
    static void (*const troubles[])(struct disk *, uint64_t *) = {
        trouble_fill, trouble_fill, trouble_fail_reads, trouble_fail_writes_for_space};
    trouble_slow_down(disk, dice);
    troubles[dice_below(dice, COUNT_OF(troubles))](disk, dice);
    struct store *store;
    struct error err = {0};
    if (driver_open(disk, &store, &err) != 0) {
        excuse(disk, "start", &err);
        return next_process(disk);
    }
    bool fails_slowly = trouble_is_very_slow(disk) && is_behind(disk, store);
    if (fails_slowly)
        tally_add(MET_SLOW_FAILURE_IN_START);
    if (driver_close(disk, store, &err) != 0) {
        excuse(disk, "stop", &err);
        if (fails_slowly)
            tally_add(MET_SLOW_FAILURE_IN_STOP);
    }
    return next_process(disk);
}

static uint64_t lasting_hash(struct disk *disk, const char *path)
{
    struct io *io = &disk->io;
    int fd = io->open(io, path, 0);
    int failed = io->sync(io, fd);
    assert(!failed);
    io->drop_cache(io, fd);
    return content_hash(&disk_find(disk, path)->seen);
}

/* Of what a refusal must leave as it was. That leaves out the cached pages of a sync that has
 * failed, which never reached the disk and which a start has to drop (I7). */
static uint64_t store_hash(const struct disk *disk)
{
    struct disk *copy = disk_after_kill(disk);
    bool in_mid_rename = disk_find(copy, DISK_MANIFEST) == NULL;
    uint64_t hash = lasting_hash(copy, DISK_STORE) +
                    lasting_hash(copy, in_mid_rename ? DISK_MANIFEST ".new" : DISK_MANIFEST);
    disk_free(copy);
    return hash;
}

/* A start that has begun to write is past its checks. */
static void spare_after_first_change(void *context, const char *call)
{
    struct disk *disk = context;
    if (strncmp(call, "sync", strlen("sync")) != 0 && strcmp(call, "set_mode") != 0)
        disk->fault.calls = 0;
}

struct disk *hard_start_copied(struct disk *disk, uint64_t *dice)
{
    if (disk_find(disk, DISK_STORE) == NULL)
        return disk;
    log_line("the file is replaced by a copy");
    disk_replace_by_copy(disk, DISK_STORE);
    uint64_t before = store_hash(disk);
    trouble_fail_reads(disk, dice);
    disk->watch = spare_after_first_change;
    disk->watch_context = disk;
    struct store *store;
    struct error err = {0};
    if (driver_open(disk, &store, &err) == 0) {
        if (disk->fault.struck && disk->fault.lasting) /* a second try may make up for one error */
            trace_fail("I8: a start goes on although it could not read the store");
        driver_abandon(disk, store);
        return next_process(disk);
    }
    excuse(disk, "start", &err);
    if (store_hash(disk) != before)
        trace_fail("I8: a start that could not read the store has changed it");
    tally_add(MET_READ_ERROR_IN_COPY);
    return next_process(disk);
}

/* A program that is copying the file is a reader, so the store keeps its header (I1). No reader
 * holds on to `older`, though. If a later header with the same superblock has taken its place, a
 * mix would be a copy that was closed and continued later, which the fault model excludes. */
static bool keeps_its_header(const struct content *older, const struct content *present)
{
    char address[sizeof(uint64_t)];
    content_read(older, address, sizeof address, SUPERBLOCK_ROOT);
    uint64_t root = load64(address) / BLOCK;
    for (uint64_t block = root; block < root + METADATA_BLOCKS; block++)
        if (content_block_hash(older, block) != content_block_hash(present, block))
            return false;
    return true;
}

/* As cp does, it keeps the inode. */
static void restore(struct disk *disk, const struct content *older, uint64_t *dice)
{
    const struct content *present = &disk_find(disk, DISK_STORE)->seen;
    struct content backup = content_copy(older);
    if (dice_one_in(dice, 2)) {
        uint64_t first = 1 + dice_below(dice, older->blocks.count);
        if (keeps_its_header(older, present)) {
            log_line("its blocks from %u on are the present ones", (unsigned)first);
            content_take_tail(&backup, present, first);
        }
    }
    disk_set_content(disk, DISK_STORE, backup);
}

void hard_start_restored(struct examiner *examiner, const struct disk *running,
                         const struct content *older)
{
    size_t mark = trace_size();
    log_line("    a kill, and a backup is copied over the file");
    struct disk *disk = disk_after_kill(running);
    restore(disk, older, &examiner->dice);
    uint64_t before = store_hash(disk);
    struct store *store;
    struct error err = {0};
    if (driver_open(disk, &store, &err) != 0) {
        if (err.code != ERROR_CORRUPT || store_hash(disk) != before)
            trace_fail("I8: the backup gets no clean refusal: %s", err.message);
        error_clear(&err);
    } else {
        bool names_losses = strstr(trace_since(mark), "Lost: ") != NULL;
        if (driver_close(disk, store, &err) != 0)
            trace_fail("the stop fails: %s", err.message);
        if (names_losses) {
            examine_file_with_losses(examiner, disk, "after the restore");
            tally_add(MET_BACKUP_WITH_LOSSES);
        } else {
            examine_file(examiner, disk, examiner->history->acknowledged, "after the restore");
        }
    }
    disk_free(disk);
    trace_cut(mark);
}
