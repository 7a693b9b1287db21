/* Crashes seeded workloads on the simulated disk, and checks I1 to I8 against the model.
 *
 *   test_crash                        a sample
 *   test_crash STATES [SEED [EVERY]]  until that many states have passed, from workload SEED on,
 *                                     crashing at one I/O call in EVERY
 *
 * Without EVERY, some workloads crash at every call and the others at a share of them. */
#include "daemon/api/api.h"
#include "tests/sim/dice.h"
#include "tests/sim/tally.h"
#include "tests/sim/trace.h"
#include "tests/sim/workload.h"

#include <inttypes.h>
#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

enum {
    LARGE_ONE_IN = 100,   /* a large store crashes at no more than one call in so many */
    LONG_CAMPAIGN = 50000 /* states, which must meet every situation */
};

static uint64_t wanted_states, first_seed;
static unsigned every;

static void run(uint64_t seed, unsigned examine_one_in)
{
    struct session *session = session_new(seed);
    log_line("seed %" PRIu64, seed);
    session->examine_one_in = examine_one_in;
    if (session->plan.large && every == 0)
        session->examine_one_in = MAX(examine_one_in * 4, LARGE_ONE_IN);
    workload_run(session);
    session_free(session);
}

/* Every situation before `required` must have occurred. */
static void report(uint64_t stop_seed, enum situation required)
{
    print_message("seeds %" PRIu64 "-%" PRIu64 ":\n", first_seed, stop_seed - 1);
    tally_report();
    for (enum situation situation = 0; situation < required; situation++)
        if (tally_count(situation) == 0)
            fail_msg("a situation with a count of 0 was never tested");
}

static void invariants_hold_in_a_long_campaign(void **state)
{
    (void)state;
    uint64_t seed = first_seed;
    for (; tally_count(MET_CRASH_STATE) < wanted_states; seed++) {
        unsigned one_in = seed % 15 == 0 ? 1 : 16;
        print_message("seed %" PRIu64 ", after %" PRIu64 " states\n", seed,
                      tally_count(MET_CRASH_STATE));
        run(seed, every > 0 ? every : one_in);
    }
    report(seed,
           wanted_states >= LONG_CAMPAIGN && every == 0 ? SITUATION_COUNT : MET_CRASH_IN_RECOVERY);
}

static void invariants_hold_for_every_layout_and_codec(void **state)
{
    (void)state;
    tally_reset();
    for (uint64_t seed = 0; seed < ROUND; seed++)
        run(seed, 80 * thinning());
    report(ROUND, thinning() == 1 ? FIRST_RARE_SITUATION : MET_CRASH_IN_RECOVERY);
}

static int hand_over(void *context, const char *path, const struct catalog *old,
                     struct catalog **catalog, json_t *notices, struct error *err)
{
    (void)path, (void)old, (void)notices, (void)err;
    *catalog = context;
    return 0;
}

struct adoption {
    struct examiner *examiner;
    const struct disk *disk;
};

/* Until there is a manifest, nothing has been promised. */
static void crash_adoption(void *context, const char *call)
{
    const struct adoption *adoption = context;
    log_line("  adoption calls %s", call);
    for (int cut = 0; cut < 16; cut++) {
        struct disk *left = disk_after_power_cut(adoption->disk, &adoption->examiner->dice);
        const struct inode *manifest = disk_find(left, DISK_MANIFEST);
        if (manifest != NULL && manifest->seen.length > 0)
            examine_crashes(adoption->examiner, left);
        disk_free(left);
    }
}

/* The file as h5py leaves one: whole, but only in the page cache. */
static struct disk *unsynced_copy(const struct content *file)
{
    struct disk *disk = disk_new(1);
    char *bytes = memory_resize(NULL, file->length);
    content_read(file, bytes, file->length, 0);
    disk_put(disk, DISK_STORE, "", 0);
    int fd = disk->io.open(&disk->io, DISK_STORE, IO_WRITE);
    assert_int_equal(disk->io.write(&disk->io, fd, bytes, file->length, 0), file->length);
    disk->io.close(&disk->io, fd);
    free(bytes);
    return disk;
}

static void i2_holds_for_a_file_that_is_adopted(void **state)
{
    (void)state;
    tally_reset();
    struct session *session = session_new(36);
    session_start(session);
    workload_send(session, 8);
    session_stop(session);

    struct store_options options = {.path = DISK_STORE, .io = &session->disk->io};
    struct error err = {0};
    struct catalog *catalog;
    json_t *findings = json_array();
    assert_int_equal(api_examine(&options, NULL, &catalog, findings, &(struct records){0}, &err),
                     0);
    json_decref(findings);

    struct disk *disk = unsynced_copy(&disk_find(session->disk, DISK_STORE)->seen);
    disk->watch = crash_adoption;
    disk->watch_context = &(struct adoption){&session->examiner, disk};
    options.io = &disk->io;
    options.adopt = hand_over;
    options.adopt_context = catalog;
    options.take_foreign = true;
    struct store *store;
    assert_int_equal(api_open(&options, NULL, &store, &err), 0);
    assert_int_equal(driver_close(disk, store, &err), 0);
    assert_true(tally_count(MET_CRASH_STATE) > 0);
    disk_free(disk);
    session_free(session);
}

int main(int count, char **arguments)
{
    wanted_states = count > 1 ? strtoull(arguments[1], NULL, 10) : 0;
    first_seed = count > 2 ? strtoull(arguments[2], NULL, 10) : 0;
    every = count > 3 ? (unsigned)strtoul(arguments[3], NULL, 10) : 0;
    trace_show_on_abort();
    const struct CMUnitTest campaign[] = {cmocka_unit_test(invariants_hold_in_a_long_campaign)};
    const struct CMUnitTest sample[] = {
        cmocka_unit_test(i2_holds_for_a_file_that_is_adopted),
        cmocka_unit_test(invariants_hold_for_every_layout_and_codec),
    };
    return wanted_states > 0 ? cmocka_run_group_tests(campaign, NULL, NULL)
                             : cmocka_run_group_tests(sample, NULL, NULL);
}
