/* For each integer, how many of a number of sets hold it. It tells what all datasets have, or any,
 * without a look at each of them. Its owner reports every change of those sets. Empty when zeroed.
 */
#ifndef CATALOG_COVERAGE_H
#define CATALOG_COVERAGE_H

#include "base/paged_ranges.h"

struct coverage {
    /* Layer n has what more than n sets hold. Together they have no more runs than the sets. */
    VEC(struct paged_ranges) layers;
};

/* A set has gained a range of which it had nothing. */
void coverage_add(struct coverage *coverage, struct range range);
void coverage_free(struct coverage *coverage);

/* Each changes one of the sets, whatever it had of the range, and reports that. */
void coverage_add_to(struct coverage *coverage, struct paged_ranges *set, struct range range);
void coverage_remove_from(struct coverage *coverage, struct paged_ranges *set, struct range range);

/* What at least `count` sets hold, until the next change. With a count of 0 that is nothing. */
const struct paged_ranges *coverage_held_by(const struct coverage *coverage, size_t count);
/* How much of `range` the sets hold, added up over them. */
uint64_t coverage_sum(const struct coverage *coverage, struct range range);

#endif
