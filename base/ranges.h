/* A set of integers, kept as sorted, disjoint, half-open ranges. Empty when zeroed. */
#ifndef BASE_RANGES_H
#define BASE_RANGES_H

#include "base/memory.h"

#include <jansson.h>
#include <stdbool.h>

struct range {
    uint64_t start, stop;
};

/* vec_foreach and vec_free work on it. */
struct ranges {
    struct range *items;
    size_t count, capacity;
};

static inline uint64_t range_size(struct range range)
{
    return range.stop - range.start;
}

/* Empty, with `stop` at `start`, if they do not meet. */
static inline struct range range_overlap(struct range a, struct range b)
{
    uint64_t start = MAX(a.start, b.start);
    return (struct range){start, MAX(start, MIN(a.stop, b.stop))};
}

/* The whole blocks in which some bytes lie. */
static inline struct range range_blocks(struct range bytes)
{
    return (struct range){block_floor(bytes.start), block_ceil(bytes.stop)};
}

void ranges_add(struct ranges *set, struct range range);
void ranges_remove(struct ranges *set, struct range range);
void ranges_add_all(struct ranges *set, const struct ranges *other);
void ranges_remove_all(struct ranges *set, const struct ranges *other);

/* Builds a set from many ranges in any order, which ranges_add would do in quadratic time. `list`
 * is no set between the first ranges_gather and the ranges_merge that follows the last. */
void ranges_gather(struct ranges *list, struct range range);
void ranges_merge(struct ranges *list);

/* Sorts ranges that need not be a set, by their starts. */
void ranges_sort(struct range *items, size_t count);

/* The position of the first range that ends after `value`, or the count if there is none. */
size_t ranges_seek(const struct ranges *set, uint64_t value);
bool ranges_contain(const struct ranges *set, uint64_t value);
bool ranges_cover(const struct ranges *set, struct range range);
bool ranges_touch(const struct ranges *set, struct range range);
/* How many integers the set holds, and one more than the highest of them. */
uint64_t ranges_size(const struct ranges *set);
uint64_t ranges_end(const struct ranges *set);

/* Each of these returns a new set. */
struct ranges ranges_copy(const struct ranges *set);
struct ranges ranges_without(const struct ranges *set, const struct ranges *other);
struct ranges ranges_gaps(const struct ranges *set, struct range within);
struct ranges ranges_intersect(const struct ranges *a, const struct ranges *b);

/* [[first, last], ...], inclusive. ranges_from_json adds to `set`, and is false for bad input. */
json_t *ranges_to_json(const struct ranges *set);
bool ranges_from_json(const json_t *json, struct ranges *set);
/* Appends the text of ranges_to_json, at a small part of its cost. */
void ranges_write_json(const struct ranges *set, struct buffer *text);

/* For use within one expression, as a struct short_text is. */
struct ranges_text {
    char text[600];
};

/* "3-4, 6, 9-12", cut short with a count if it is long. */
struct ranges_text ranges_text(const struct ranges *set);

#endif
