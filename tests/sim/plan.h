/* The datasets of one workload: their shapes, tiles and codecs. */
#ifndef SIM_PLAN_H
#define SIM_PLAN_H

#include <stdbool.h>
#include <stdint.h>

enum {
    DATASETS = 3,
    LATE = 1 << (DATASETS - 1), /* the bit of the dataset that comes and goes */
    MOST_CHUNKS = 64,           /* so that a set of them is one word */
    KINDS = 27,                 /* of dataset in a small store: every layout with every codec */
    ROUND = KINDS + 4,          /* seeds: a small store of each kind, and then some large ones */
    /* What store/block_cache.c holds with MINIMUM_MEMORY. One large store outgrows it. */
    CACHED_BLOCKS = 512,
};

struct kind {
    const char *name;
    unsigned rows; /* of a chunk; 0 if ragged */
    unsigned width;
    unsigned tile_rows, tile_width; /* both 0 to leave the tile to the store */
    bool shared;                    /* chunks share tiles */
    const char *compression;
};

struct plan {
    bool grows;
    bool large; /* its crash states cost several times as much to judge */
    unsigned chunks;
    struct kind kinds[DATASETS];
};

struct plan plan_of(uint64_t seed);
unsigned plan_rows(const struct plan *plan, unsigned dataset, unsigned chunk, uint32_t seed);
/* Of a fixed shape in a run of `total` chunks. In the longest run the last chunk may be short. */
unsigned plan_length(const struct plan *plan, unsigned dataset, unsigned total);
unsigned plan_columns(const struct plan *plan, unsigned dataset);
const char *plan_owner_path(const struct plan *plan, unsigned owner);

#endif
