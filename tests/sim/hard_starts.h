/* Starts of a crashed store that meet more than the crash. Each fails the test if the store breaks
 * a promise. */
#ifndef SIM_HARD_STARTS_H
#define SIM_HARD_STARTS_H

#include "tests/sim/examiner.h"

/* Both take over a disk that a crash left, start and stop a store on it, and return what is left
 * then, from which a recovery must still bring back every commit. */

/* Calls are slow, and builds fail. The start and the stop must end all the same. */
struct disk *hard_start_slow(struct disk *disk, uint64_t *dice);
/* The store is a copy, so the start checks its data, and a read fails. */
struct disk *hard_start_copied(struct disk *disk, uint64_t *dice);

/* Copies a backup over the file of a killed store: `older` up to some block, and the present bytes
 * from there on. The start must refuse, or else show only true values and name what it lost. */
void hard_start_restored(struct examiner *examiner, const struct disk *disk,
                         const struct content *older);

#endif
