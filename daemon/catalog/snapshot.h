/* All that a header shows, copied out of a catalog so that another thread can build it. */
#ifndef CATALOG_SNAPSHOT_H
#define CATALOG_SNAPSHOT_H

#include "daemon/catalog/catalog.h"

struct snapshot_tile {
    uint64_t address;
    uint32_t number;
    uint32_t size;
    uint16_t mask;
    bool has_gaps; /* I4: visible rows are neither committed nor known as fill, so link a copy */
};

struct snapshot_dataset {
    struct schema *schema;
    json_t *attrs;
    uint64_t length;       /* of axis 0 */
    struct ranges missing; /* chunks */
    struct paged_ranges live_rows;
    VEC(struct snapshot_tile) tiles; /* by rising number; only those with committed rows */
};

struct snapshot {
    uint64_t store_id;
    uint64_t commit;
    uint64_t total; /* or TOTAL_UNKNOWN */
    bool complete;
    struct ranges missing;
    char *fingerprint; /* or NULL */
    json_t *groups;    /* as in the catalog */
    uint64_t data_end; /* of every tile, the shelved ones too, and of foreign bytes */
    VEC(struct snapshot_dataset) datasets;
};

/* Call both on the thread that owns the catalog: they share JSON values with it. */
struct snapshot *snapshot_take(const struct catalog *catalog);
void snapshot_free(struct snapshot *snapshot);

#endif
