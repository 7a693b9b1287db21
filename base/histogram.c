#include "base/histogram.h"

static double upper_bound(unsigned bucket)
{
    return (double)(UINT64_C(32) << bucket) / 1e6;
}

void histogram_add(struct histogram *histogram, double seconds)
{
    histogram->count++;
    histogram->sum += seconds;
    if (seconds > histogram->max)
        histogram->max = seconds;
    unsigned bucket = 0;
    while (bucket < HISTOGRAM_BUCKETS && seconds > upper_bound(bucket))
        bucket++;
    if (bucket < HISTOGRAM_BUCKETS)
        histogram->buckets[bucket]++;
}

json_t *histogram_json(const struct histogram *histogram)
{
    json_t *buckets = json_array();
    uint64_t below = 0;
    for (unsigned bucket = 0; bucket < HISTOGRAM_BUCKETS; bucket++) {
        below += histogram->buckets[bucket];
        json_array_append_new(buckets, json_pack("[fI]", upper_bound(bucket), (json_int_t)below));
    }
    return json_pack("{sI sf sf so}", "count", (json_int_t)histogram->count, "sum", histogram->sum,
                     "max", histogram->max, "buckets", buckets);
}
