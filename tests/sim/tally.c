#include "tests/sim/tally.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

static uint64_t counts[SITUATION_COUNT];

void tally_reset(void)
{
    memset(counts, 0, sizeof counts);
}

void tally_add(enum situation situation)
{
    counts[situation]++;
}

uint64_t tally_count(enum situation situation)
{
    return counts[situation];
}

void tally_report(void)
{
    static const char *const texts[] = {
#define X(situation, text) text,
        SITUATION_TABLE(X)
#undef X
    };
    for (enum situation situation = 0; situation < SITUATION_COUNT; situation++)
        printf("%9" PRIu64 " %s\n", counts[situation], texts[situation]);
}
