/* Durations, counted in buckets that double from 32 microseconds. Empty when zeroed. */
#ifndef BASE_HISTOGRAM_H
#define BASE_HISTOGRAM_H

#include <jansson.h>
#include <stdint.h>

#define HISTOGRAM_BUCKETS 20

struct histogram {
    uint64_t count;
    double sum, max;
    uint64_t buckets[HISTOGRAM_BUCKETS];
};

void histogram_add(struct histogram *histogram, double seconds);
/* {"count", "sum", "max", "buckets": [[upper bound, cumulative count], ...]} */
json_t *histogram_json(const struct histogram *histogram);

#endif
