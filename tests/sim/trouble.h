/* Makes a simulated disk misbehave. Each call says in the trace what it chose. */
#ifndef SIM_TROUBLE_H
#define SIM_TROUBLE_H

#include "tests/sim/disk.h"

/* A call of a few that follow fails, and perhaps all later ones of its kind. */
void trouble_fail_changes(struct disk *disk, uint64_t *dice);
void trouble_fail_reads(struct disk *disk, uint64_t *dice);
/* The same with ENOSPC for writes, as on btrfs, where to reserve space promises nothing. */
void trouble_fail_writes_for_space(struct disk *disk, uint64_t *dice);
/* Leaves little or no room. */
void trouble_fill(struct disk *disk, uint64_t *dice);
/* Each call takes from a moment to a minute. */
void trouble_slow_down(struct disk *disk, uint64_t *dice);
/* Whether any build takes longer than the store waits before it tries another. */
bool trouble_is_very_slow(const struct disk *disk);
/* Ends all of these. */
void trouble_end(struct disk *disk);

#endif
