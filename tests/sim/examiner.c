#include "tests/sim/examiner.h"

#include "tests/sim/dice.h"
#include "tests/sim/trace.h"

enum {
    POWER_CUTS = 4, /* tried at each moment; those that leave the same bytes count once */
    CRASH_RECOVERY_ONE_IN = 16,
    VERIFY_ONE_IN = 8,
};

size_t examine_file(struct examiner *examiner, const struct disk *disk, size_t least,
                    const char *when)
{
    const struct inode *file = disk_find(disk, DISK_STORE);
    if (file == NULL && examiner->created)
        trace_fail("%s: I8: the file is gone", when);
    struct view view = {0};
    struct error err = {0};
    if (file != NULL && judge_file(examiner->judge, &file->seen, &view, &err) != 0)
        trace_fail("%s: %s", when, err.message);
    size_t position = history_find(examiner->history, &view, least);
    if (position != SIZE_MAX)
        return position;
    struct buffer text = {0};
    buffer_printf(&text, "   found ");
    view_describe(&view, &text);
    buffer_printf(&text, " settled ");
    view_describe(&examiner->history->model.view, &text);
    trace_fail("%s: I2, I3: the file is no state that follows the first %zu operations\n%s", when,
               least, text.items);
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
                                 json_object_get(dataset, "id"), "chunk", 0, "count", CHUNKS));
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
};

static void examine(struct examiner *examiner, struct disk *disk, size_t least, const char *crash,
                    bool nested);

/* NOLINTNEXTLINE(misc-no-recursion): one level deep */
static void crash_recovery(void *context, const char *call)
{
    const struct recovery *recovery = context;
    struct examiner *examiner = recovery->examiner;
    log_line("      recovery calls %s", call);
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
    examiner->tally->states++;
    examiner->tally->in_recovery += nested;
    size_t shown = examine_file(examiner, disk, examiner->history->published, "before recovery");

    struct recovery recovery = {examiner, disk, least};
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
    else if (driver_close(store, &err) != 0)
        trace_fail("the stop after recovery fails: %s", err.message);
    examine_file(examiner, disk, MAX(least, shown), "after recovery");
    disk_free(disk);
    trace_cut(mark);
}

void examine_crashes(struct examiner *examiner, const struct disk *disk)
{
    size_t least = examiner->history->acknowledged;
    examine(examiner, disk_after_kill(disk), least, "a kill", false);
    for (unsigned cut = 0; cut < POWER_CUTS; cut++)
        examine(examiner, disk_after_power_cut(disk, &examiner->dice), least, "a power cut", false);
}
