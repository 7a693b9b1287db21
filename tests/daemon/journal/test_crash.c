/* Crashes seeded workloads of the journal engine on the simulated disk, and checks J1 to J7 against
 * a plain array of bytes.
 *
 *   test_crash                        a sample
 *   test_crash STATES [SEED [EVERY]]  until that many states have passed, from workload SEED on,
 *                                     crashing at one I/O call in EVERY (1) */
#include "tests/daemon/journal/census.h"
#include "tests/daemon/journal/scenes.h"
#include "tests/daemon/journal/writer.h"
#include "tests/sim/dice.h"
#include "tests/sim/trace.h"

#include <inttypes.h>
#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

enum {
    SAMPLE_WORKLOADS = 800,
    SAMPLE_EVERY = 12,
    LONG_CAMPAIGN = 50000 /* states, which must meet every situation */
};

static uint64_t wanted_states, first_seed;
static unsigned every;

static void report(uint64_t stop_seed, bool must_meet_all)
{
    print_message("seeds %" PRIu64 "-%" PRIu64 ":\n", first_seed, stop_seed - 1);
    census_report();
    for (enum sight sight = 0; sight < (must_meet_all ? SIGHT_COUNT : SAW_STATE + 1); sight++)
        if (census_count(sight) == 0)
            fail_msg("a situation with a count of 0 was never tested");
}

static void invariants_hold_in_a_long_campaign(void **state)
{
    (void)state;
    uint64_t seed = first_seed;
    while (census_count(SAW_STATE) < wanted_states)
        writer_run(seed++, every);
    report(seed, wanted_states >= LONG_CAMPAIGN);
}

static void invariants_hold_in_every_situation(void **state)
{
    (void)state;
    uint64_t workloads = divide_up(SAMPLE_WORKLOADS, thinning());
    for (uint64_t seed = 0; seed < workloads; seed++)
        writer_run(seed, SAMPLE_EVERY);
    report(workloads, thinning() == 1);
}

int main(int count, char **arguments)
{
    wanted_states = count > 1 ? strtoull(arguments[1], NULL, 10) : 0;
    first_seed = count > 2 ? strtoull(arguments[2], NULL, 10) : 0;
    every = count > 3 ? (unsigned)strtoul(arguments[3], NULL, 10) : 1;
    every = MAX(every, 1);
    trace_show_on_abort();
    const struct CMUnitTest campaign[] = {cmocka_unit_test(invariants_hold_in_a_long_campaign)};
    const struct CMUnitTest sample[] = {cmocka_unit_test(invariants_hold_in_every_situation),
                                        cmocka_unit_test(a_journal_follows_a_file_that_is_moved),
                                        cmocka_unit_test(an_empty_file_gets_its_signature_last)};
    return wanted_states > 0 ? cmocka_run_group_tests(campaign, NULL, NULL)
                             : cmocka_run_group_tests(sample, NULL, NULL);
}
