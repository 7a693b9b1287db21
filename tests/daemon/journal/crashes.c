#include "tests/daemon/journal/crashes.h"

#include "daemon/journal/journal.h"
#include "daemon/journal/recovery.h"
#include "tests/daemon/journal/census.h"
#include "tests/daemon/journal/tamper.h"
#include "tests/sim/dice.h"
#include "tests/sim/trace.h"

#include <errno.h>

enum {
    POWER_CUTS = 4,         /* at each call */
    DEEPEST = 2,            /* crashes in a row, after the first */
    CRASH_RECOVERY_IN = 10, /* one recovery in so many is crashed at each of its calls */
};

/* A process that is about to crash, and how it came to its disk. */
struct victim {
    struct crashes *crashes;
    const struct promise *promise;
    const struct disk *disk;
    unsigned depth;
    bool recovering, follows_kill;
};

static void crash(const struct victim *victim);

static bool is_new(struct ranges *set, uint64_t hash)
{
    hash /= 2;
    bool known = ranges_contain(set, hash);
    ranges_add(set, (struct range){hash, hash + 1});
    return !known;
}

static void crash_recovery(void *victim, const char *call)
{
    log_line("    recovery calls %s", call);
    crash(victim);
}

static void forbid_change(void *context, const char *call)
{
    (void)context;
    trace_fail("a look at the journal calls %s", call);
}

static struct journal_finding examine(struct disk *disk)
{
    struct journal_finding finding;
    struct error err = {0};
    disk->watch = forbid_change;
    if (recovery_examine(&disk->io, DISK_STORE, &finding, &err) != 0)
        trace_fail("J1: what a crash left is refused: %s", err.message);
    disk->watch = NULL;
    return finding;
}

static void recover(struct disk *disk, bool by_opening)
{
    struct error err = {0};
    struct journal_options options = {&disk->io, DISK_STORE, JOURNAL_UPDATE, JOURNAL_LIMITS};
    struct journal *journal;
    int result = by_opening
                     ? journal_open(&options, &journal, &err)
                     : recovery_finish(&disk->io, DISK_STORE, &(struct journal_finding){0}, &err);
    if (result == 0 && by_opening)
        result = journal_close(journal, &err);
    if (result != 0 && !(err.number == ENOENT && disk_find(disk, DISK_STORE) == NULL))
        trace_fail("J1: recovery fails: %s", err.message);
    error_clear(&err);
}

/* Recovers the disk that the victim's crash has left, and checks the result. */
static void judge_recovery(const struct victim *victim, struct disk *disk, bool killed,
                           const struct journal_finding *finding)
{
    uint64_t *dice = &victim->crashes->dice;
    struct promise promise = *victim->promise;
    promise.may_be_marked = true;
    struct victim next = {victim->crashes, &promise, disk, victim->depth + 1, true, killed};
    /* A kill leaves work unsynced, which makes its recovery the harder one to crash. */
    bool crashes = finding->condition == JOURNAL_SOUND && victim->depth < DEEPEST &&
                   dice_one_in(dice, (killed ? 1U : 3U) * CRASH_RECOVERY_IN << 3 * victim->depth);
    if (crashes) {
        disk->watch = crash_recovery;
        disk->watch_context = &next;
    }
    /* A commit has set aside all the room that its publish needs. */
    if (killed && !disk->cannot_reserve && finding->commits > 0 && dice_one_in(dice, 2)) {
        log_line("    the disk is full");
        disk->capacity = 0;
        census_add(SAW_RECOVERY_ON_FULL_DISK);
    }
    recover(disk, disk->capacity > 0 && dice_one_in(dice, 4));
    disk->watch = NULL;
    struct range equal = promise_check_recovered(&promise, disk);
    promise_check_tidy(disk);
    if (crashes) {
        log_line("    recovery has ended");
        promise.may_be_marked = false;
        if (finding->commits > 0)
            promise.acknowledged = promise.shown = equal.start;
        crash(&next);
    }
}

static void count(const struct victim *victim, const struct disk *disk, bool killed,
                  const struct journal_finding *finding)
{
    census_add(SAW_STATE);
    census_add_if(victim->recovering, SAW_STATE_IN_RECOVERY);
    census_add_if(victim->follows_kill && !killed, SAW_POWER_CUT_AFTER_KILL);
    census_add_if(finding->marked, SAW_MARKED);
    census_add_if(finding->commits > 1, SAW_SEVERAL_COMMITS);
    census_add_if(disk_find(disk, DISK_JOURNAL) != NULL &&
                      disk_find(victim->disk, DISK_JOURNAL) == NULL,
                  SAW_RETURNED_JOURNAL);
}

/* Takes over the disk. */
static void judge(const struct victim *victim, struct disk *disk, bool killed)
{
    struct crashes *crashes = victim->crashes;
    const struct promise *promise = victim->promise;
    uint64_t state = disk_hash(disk);
    uint64_t key[] = {state, promise->acknowledged, promise->shown, promise->may_be_marked,
                      disk_find(disk, DISK_STORE) != NULL ? mode_of(disk, DISK_STORE) : 0};
    if (is_new(&crashes->judged, XXH3_64bits(key, sizeof key))) {
        size_t story = trace_size();
        log_line("  %s", killed ? "KILL" : "POWER CUT");
        promise_check_stock_reader(promise, disk);
        /* On a copy, since a look drops the cache. */
        struct disk *copy = disk_after_kill(disk);
        struct journal_finding finding = examine(copy);
        if (is_new(&crashes->counted, state))
            count(victim, disk, killed, &finding);
        judge_recovery(victim, disk, killed, &finding);
        if (finding.condition == JOURNAL_SOUND && !promise->unsynced &&
            dice_one_in(&crashes->dice, 2)) {
            struct image recovered = image_of(disk, DISK_STORE);
            tamper(&(struct tampering){&crashes->dice, promise, copy, &finding, &recovered});
            image_free(&recovered);
        }
        disk_free(copy);
        trace_cut(story);
    }
    disk_free(disk);
}

static void crash(const struct victim *victim)
{
    judge(victim, disk_after_kill(victim->disk), true);
    for (int i = 0; i < POWER_CUTS && !victim->promise->unsynced; i++)
        judge(victim, disk_after_power_cut(victim->disk, &victim->crashes->dice), false);
}

void crashes_judge(struct crashes *crashes, const struct promise *promise, const struct disk *disk,
                   bool recovering)
{
    crash(&(struct victim){crashes, promise, disk, .recovering = recovering});
}

void crashes_free(struct crashes *crashes)
{
    vec_free(&crashes->counted);
    vec_free(&crashes->judged);
}
