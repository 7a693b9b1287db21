#include "tests/sim/examiner.h"

#include "tests/sim/dice.h"
#include "tests/sim/hard_starts.h"
#include "tests/sim/tally.h"
#include "tests/sim/trace.h"

enum {
    POWER_CUTS = 4, /* tried at each moment; those that leave the same bytes count once */
    CRASH_RECOVERY_ONE_IN = 16,
    WRITES_IN_A_ROW = 4, /* of a recovery, after which it is crashed at only some */
    VERIFY_ONE_IN = 8,
    SLOW_START_ONE_IN = 12,
    COPIED_START_ONE_IN = 12,
    BACKUP_ONE_IN = 4, /* of the moments, one is made or else restored */
};

void examiner_clear(struct examiner *examiner)
{
    judge_free(examiner->judge);
    vec_free(&examiner->seen);
    content_free(&examiner->backup);
}

static size_t find_file(struct examiner *examiner, const struct disk *disk, size_t least,
                        bool losses, const char *when)
{
    const struct inode *file = disk_find(disk, DISK_STORE);
    if (file == NULL && examiner->created)
        trace_fail("%s: I8: the file is gone", when);
    struct view view = {0};
    struct error err = {0};
    if (file != NULL && judge_file(examiner->judge, &file->seen, &view, &err) != 0)
        trace_fail("%s: %s", when, err.message);
    size_t position = history_find(examiner->history, &view, least, losses);
    if (position != SIZE_MAX)
        return position;
    struct buffer text = {0};
    buffer_printf(&text, "   found ");
    view_describe(&view, examiner->history->plan, &text);
    buffer_printf(&text, " settled ");
    view_describe(&examiner->history->model.view, examiner->history->plan, &text);
    trace_fail("%s: I2, I3: the file is no state that follows the first %zu operations\n%s", when,
               least, text.items);
}

size_t examine_file(struct examiner *examiner, const struct disk *disk, size_t least,
                    const char *when)
{
    return find_file(examiner, disk, least, false, when);
}

void examine_file_with_losses(struct examiner *examiner, const struct disk *disk, const char *when)
{
    (void)find_file(examiner, disk, examiner->history->acknowledged, true, when);
}

/* The store's own checksums must agree with the bytes that libhdf5 will be shown to read. */
static void verify(struct disk *disk, struct store *store)
{
    json_t *described = driver_ask(disk, store, json_pack("{ss}", "op", "describe"));
    json_t *dataset;
    size_t i;
    json_array_foreach (json_object_get(described, "datasets"), i, dataset) {
        if (json_object_get(dataset, "tile") == NULL)
            continue;
        json_t *reply =
            driver_ask(disk, store,
                       json_pack("{ss sO si si}", "op", "verify", "dataset",
                                 json_object_get(dataset, "id"), "chunk", 0, "count", MOST_CHUNKS));
        if (reply == NULL || json_array_size(json_object_get(reply, "bad")) > 0)
            trace_fail("I1: verify fails after recovery");
        json_decref(reply);
    }
    json_decref(described);
}

struct recovery {
    struct examiner *examiner;
    const struct disk *disk;
    size_t least;
    unsigned writes; /* in a row */
};

static void examine(struct examiner *examiner, struct disk *disk, size_t least, const char *crash,
                    bool nested);

/* NOLINTNEXTLINE(misc-no-recursion): one level deep */
static void crash_recovery(void *context, const char *call)
{
    struct recovery *recovery = context;
    struct examiner *examiner = recovery->examiner;
    log_line("      recovery calls %s", call);
    /* A header with a view of each of hundreds of tiles would take all of the test's time. */
    recovery->writes = strcmp(call, "write") == 0 ? recovery->writes + 1 : 0;
    if (recovery->writes > WRITES_IN_A_ROW && !dice_one_in(&examiner->dice, recovery->writes * 4))
        return;
    examine(examiner, disk_after_power_cut(recovery->disk, &examiner->dice), recovery->least,
            "a power cut in that recovery", true);
}

static bool is_new(struct examiner *examiner, const struct disk *disk, size_t least)
{
    const struct history *history = examiner->history;
    uint64_t words[] = {disk_hash(disk), least, history->published};
    uint64_t hash = XXH3_64bits(words, sizeof words) / 2;
    if (ranges_contain(&examiner->seen, hash))
        return false;
    ranges_add(&examiner->seen, (struct range){hash, hash + 1});
    return true;
}

static const char *find_last(const char *text, const char *word)
{
    const char *last = NULL;
    for (const char *at = text; (at = strstr(at, word)) != NULL; at++)
        last = at;
    return last;
}

static void tally_manifest(const struct disk *disk)
{
    const struct inode *manifest = disk_find(disk, DISK_MANIFEST);
    if (manifest == NULL)
        return;
    char *text = memory_zeroed(manifest->seen.length + 1);
    content_read(&manifest->seen, text, manifest->seen.length, 0);
    const char *carry = find_last(text, "[\"carry\",");
    if (carry != NULL && strstr(carry, "[\"synced\"]") == NULL)
        tally_add(MET_CARRIED_BYTES);
    if (strstr(text, "[\"seal\",") != NULL)
        tally_add(MET_TIDY_TILES);
    if (strstr(text, "\"version\":1,") != NULL)
        tally_add(MET_FORMAT_1);
    free(text);
}

/* Takes over the disk. Recovery must reach `least`, and whatever the file already showed. */
static void examine(struct examiner *examiner, struct disk *disk, size_t least, const char *crash,
                    bool nested)
{
    if (!is_new(examiner, disk, least)) {
        disk_free(disk);
        return;
    }
    size_t mark = trace_size();
    log_line("    %s", crash);
    tally_add(MET_CRASH_STATE);
    if (nested)
        tally_add(MET_CRASH_IN_RECOVERY);
    tally_manifest(disk);
    size_t shown = examine_file(examiner, disk, examiner->history->published, "before recovery");
    if (dice_one_in(&examiner->dice, SLOW_START_ONE_IN))
        disk = hard_start_slow(disk, &examiner->dice);
    else if (dice_one_in(&examiner->dice, COPIED_START_ONE_IN))
        disk = hard_start_copied(disk, &examiner->dice);

    struct recovery recovery = {examiner, disk, least, 0};
    if (!nested && dice_one_in(&examiner->dice, CRASH_RECOVERY_ONE_IN)) {
        disk->watch = crash_recovery;
        disk->watch_context = &recovery;
    }
    struct store *store;
    struct error err = {0};
    if (driver_open(disk, &store, &err) != 0)
        trace_fail("I7: recovery fails: %s", err.message);
    if (dice_one_in(&examiner->dice, VERIFY_ONE_IN))
        verify(disk, store);
    if (disk->watch == NULL)
        driver_abandon(disk, store);
    else if (driver_close(disk, store, &err) != 0)
        trace_fail("the stop after recovery fails: %s", err.message);
    examine_file(examiner, disk, MAX(least, shown), "after recovery");
    disk_free(disk);
    trace_cut(mark);
}

static void make_or_restore_backup(struct examiner *examiner, const struct disk *disk)
{
    if (examiner->backup.length > 0) {
        hard_start_restored(examiner, disk, &examiner->backup);
        content_free(&examiner->backup);
    } else {
        log_line("    a backup of the file is made");
        examiner->backup = content_copy(&disk_find(disk, DISK_STORE)->seen);
    }
}

void examine_crashes(struct examiner *examiner, const struct disk *disk)
{
    size_t least = examiner->history->acknowledged;
    examine(examiner, disk_after_kill(disk), least, "a kill", false);
    for (unsigned cut = 0; cut < POWER_CUTS; cut++)
        examine(examiner, disk_after_power_cut(disk, &examiner->dice), least, "a power cut", false);
    if (examiner->created && dice_one_in(&examiner->dice, BACKUP_ONE_IN))
        make_or_restore_backup(examiner, disk);
}
