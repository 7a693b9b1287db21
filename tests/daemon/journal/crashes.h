/* Takes what a kill and several power cuts would leave of a disk, and judges each such state: as a
 * stock reader finds it, and after a recovery, which may be crashed in turn. */
#ifndef TEST_JOURNAL_CRASHES_H
#define TEST_JOURNAL_CRASHES_H

#include "tests/daemon/journal/promise.h"

/* One for each workload. Only `dice` needs a value at first. */
struct crashes {
    uint64_t dice;
    struct ranges counted; /* the hashes of the states met, so that equal ones count once */
    struct ranges judged;  /* the same, each with the promise that it was held to */
};

/* `recovering` says that the disk's process is finishing a journal. */
void crashes_judge(struct crashes *crashes, const struct promise *promise, const struct disk *disk,
                   bool recovering);
void crashes_free(struct crashes *crashes);

#endif
