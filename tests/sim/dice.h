/* Seeded random numbers. The state is any integer, and copying it repeats the sequence. */
#ifndef SIM_DICE_H
#define SIM_DICE_H

#include "base/hash.h"

#include <stdbool.h>

static inline uint64_t dice_roll(uint64_t *dice)
{
    *dice = XXH3_64bits(dice, sizeof *dice);
    return *dice;
}

static inline unsigned dice_below(uint64_t *dice, uint64_t limit)
{
    return (unsigned)(dice_roll(dice) % limit);
}

static inline bool dice_one_in(uint64_t *dice, unsigned count)
{
    return dice_below(dice, count) == 0;
}

/* The sampled tests try one case in this many, for builds that are slow or only repeat them. */
static inline unsigned thinning(void)
{
    const char *text = getenv("H5WRITERD_TEST_THINNING");
    unsigned long factor = text != NULL ? strtoul(text, NULL, 10) : 0;
    return factor > 0 ? (unsigned)factor : 1;
}

#endif
