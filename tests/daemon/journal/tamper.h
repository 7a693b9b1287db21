/* J5: changes the file or the journal that a crash has left, as another program or a bad disk
 * would. Recovery must then refuse and change nothing, or still be right. */
#ifndef TEST_JOURNAL_TAMPER_H
#define TEST_JOURNAL_TAMPER_H

#include "daemon/journal/recovery.h"
#include "tests/daemon/journal/promise.h"

struct tampering {
    uint64_t *dice;
    const struct promise *promise;
    struct disk *disk;                     /* with a sound journal; it is spoiled */
    const struct journal_finding *finding; /* of that disk */
    const struct image *recovered;         /* what recovery makes of that disk */
};

void tamper(const struct tampering *tampering);

#endif
