/* Checks simulated disks against a history, and fails the test if an invariant is broken. */
#ifndef SIM_EXAMINER_H
#define SIM_EXAMINER_H

#include "tests/sim/driver.h"
#include "tests/sim/history.h"
#include "tests/sim/judge.h"

struct tally {
    uint64_t states;      /* crash states, each recovered and judged before and after */
    uint64_t in_recovery; /* those of them that cut a recovery short */
    uint64_t operations, restarts, io_errors, rejections_for_space, compactions;
};

struct examiner {
    const struct history *history;
    struct judge *judge;
    struct tally *tally;
    uint64_t dice;
    bool created;       /* the file must exist */
    struct ranges seen; /* hashes of the states that were examined */
};

/* I3: the file is that of some position from `least` on, the first of which this returns. */
size_t examine_file(struct examiner *examiner, const struct disk *disk, size_t least,
                    const char *when);
/* Examines what a kill and a few power cuts would leave of the disk at this moment. */
void examine_crashes(struct examiner *examiner, const struct disk *disk);

#endif
