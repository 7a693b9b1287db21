/* Merges the catalogs of shards into what a stitched file shows. No I/O. */
#ifndef RESCUE_STITCH_PLAN_H
#define RESCUE_STITCH_PLAN_H

#include "daemon/h5/virtual.h"

struct shard {
    const char *path; /* as the user gave it */
    char *link;       /* from the stitched file's folder */
    struct catalog *catalog;
};

/* It points into the shards. */
struct stitch_plan {
    const struct shard *shards;
    size_t count;
    struct snapshot *snapshot;
    struct h5_shares shares;
    uint64_t committed;
    json_t *notices;
};

/* Fills in a plan that has its shards. Clear it whatever the result. */
int stitch_plan_make(struct stitch_plan *plan, struct error *err);
void stitch_plan_clear(struct stitch_plan *plan);

#endif
