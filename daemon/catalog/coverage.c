#include "daemon/catalog/coverage.h"

#include <assert.h>

/* The first part of a range over which the count stays the same. */
struct stretch {
    struct range range;
    size_t count;
};

static struct stretch first_stretch(const struct coverage *coverage, struct range range)
{
    size_t low = 0;
    size_t high = coverage->layers.count;
    while (low < high) { /* it visits the last layer that has the start, and the first without */
        size_t middle = low + (high - low) / 2;
        struct range run = paged_ranges_next(&coverage->layers.items[middle], range.start);
        if (run.start <= range.start) {
            low = middle + 1;
            range.stop = MIN(range.stop, run.stop);
        } else {
            high = middle;
            range.stop = MIN(range.stop, run.start);
        }
    }
    return (struct stretch){range, low};
}

void coverage_add(struct coverage *coverage, struct range range)
{
    while (range.start < range.stop) {
        struct stretch stretch = first_stretch(coverage, range);
        if (stretch.count == coverage->layers.count)
            vec_push(&coverage->layers, (struct paged_ranges){0});
        paged_ranges_add(&coverage->layers.items[stretch.count], stretch.range);
        range.start = stretch.range.stop;
    }
}

/* A set has lost a range that it had whole. */
static void coverage_remove(struct coverage *coverage, struct range range)
{
    while (range.start < range.stop) {
        struct stretch stretch = first_stretch(coverage, range);
        assert(stretch.count > 0);
        struct paged_ranges *layer = &coverage->layers.items[stretch.count - 1];
        paged_ranges_remove(layer, stretch.range);
        if (paged_ranges_end(layer) == 0) {
            assert(stretch.count == coverage->layers.count && "each layer lies within the last");
            paged_ranges_free(layer);
            coverage->layers.count--;
        }
        range.start = stretch.range.stop;
    }
}

void coverage_free(struct coverage *coverage)
{
    vec_foreach (layer, &coverage->layers)
        paged_ranges_free(layer);
    vec_free(&coverage->layers);
}

void coverage_add_to(struct coverage *coverage, struct paged_ranges *set, struct range range)
{
    for (uint64_t from = range.start; from < range.stop;) {
        struct range held = paged_ranges_next(set, from);
        coverage_add(coverage, (struct range){from, MIN(held.start, range.stop)});
        from = held.stop;
    }
    paged_ranges_add(set, range);
}

void coverage_remove_from(struct coverage *coverage, struct paged_ranges *set, struct range range)
{
    for (struct range held = paged_ranges_next(set, range.start); held.start < range.stop;
         held = paged_ranges_next(set, held.stop))
        coverage_remove(coverage, range_overlap(held, range));
    paged_ranges_remove(set, range);
}

const struct paged_ranges *coverage_held_by(const struct coverage *coverage, size_t count)
{
    static const struct paged_ranges nothing = {0};
    bool any = count > 0 && count <= coverage->layers.count;
    return any ? &coverage->layers.items[count - 1] : &nothing;
}

uint64_t coverage_sum(const struct coverage *coverage, struct range range)
{
    uint64_t sum = 0;
    while (range.start < range.stop) {
        struct stretch stretch = first_stretch(coverage, range);
        sum += stretch.count * range_size(stretch.range);
        range.start = stretch.range.stop;
    }
    return sum;
}
