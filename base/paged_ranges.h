/* A set of integers like a struct ranges, for one that may have millions of runs and changes in any
 * order. A change moves one page of runs, where a struct ranges would move them all. Empty when
 * zeroed. A function does what its namesake in ranges.h does. */
#ifndef BASE_PAGED_RANGES_H
#define BASE_PAGED_RANGES_H

#include "base/ranges.h"

struct ranges_page;

struct paged_ranges {
    VEC(struct ranges_page) pages;
};

void paged_ranges_add(struct paged_ranges *set, struct range range);
void paged_ranges_remove(struct paged_ranges *set, struct range range);
void paged_ranges_add_all(struct paged_ranges *set, const struct ranges *other);
void paged_ranges_remove_all(struct paged_ranges *set, const struct ranges *other);
struct paged_ranges paged_ranges_clone(const struct paged_ranges *set);
/* Leaves it empty. */
void paged_ranges_free(struct paged_ranges *set);

/* The first run that ends after `value`. If there is none, it starts and stops at UINT64_MAX. */
struct range paged_ranges_next(const struct paged_ranges *set, uint64_t value);
bool paged_ranges_contain(const struct paged_ranges *set, uint64_t value);
bool paged_ranges_cover(const struct paged_ranges *set, struct range range);
bool paged_ranges_touch(const struct paged_ranges *set, struct range range);
uint64_t paged_ranges_size(const struct paged_ranges *set);
uint64_t paged_ranges_end(const struct paged_ranges *set);

/* Each of these returns a new set: all of it, the part within a range, and the rest of that range.
 */
struct ranges paged_ranges_copy(const struct paged_ranges *set);
struct ranges paged_ranges_within(const struct paged_ranges *set, struct range within);
struct ranges paged_ranges_gaps(const struct paged_ranges *set, struct range within);
json_t *paged_ranges_to_json(const struct paged_ranges *set);
/* ranges_remove_all, where the other set is paged. */
void ranges_remove_paged(struct ranges *set, const struct paged_ranges *other);

/* Visits the runs in order, as values. */
#define paged_ranges_foreach(run, set)                                                             \
    for (struct range(run) = paged_ranges_next(set, 0); (run).start < (run).stop;                  \
         (run) = paged_ranges_next(set, (run).stop))

#endif
