/* Checks simulated disks against a history, and fails the test if an invariant is broken. */
#ifndef SIM_EXAMINER_H
#define SIM_EXAMINER_H

#include "tests/sim/driver.h"
#include "tests/sim/history.h"
#include "tests/sim/judge.h"

struct examiner {
    const struct history *history;
    struct judge *judge;
    uint64_t dice;
    bool created;          /* the file must exist */
    struct ranges seen;    /* hashes of the states that were examined */
    struct content backup; /* the file at an earlier moment, or empty */
};

void examiner_clear(struct examiner *examiner);

/* I3: the file is that of some position from `least` on, the first of which this returns. */
size_t examine_file(struct examiner *examiner, const struct disk *disk, size_t least,
                    const char *when);
/* The same from the last acknowledgement on, for a file that may have lost chunks. */
void examine_file_with_losses(struct examiner *examiner, const struct disk *disk, const char *when);
/* Examines what a kill and a few power cuts would leave of the disk at this moment. */
void examine_crashes(struct examiner *examiner, const struct disk *disk);

#endif
