/* Slots and tiles in bulk, as the `chunks` and `tiles` operations hold them: see docs/format.md. */
#ifndef CATALOG_PACKED_H
#define CATALOG_PACKED_H

#include "daemon/catalog/dataset.h"

/* Starts zeroed. An entry is stored as its difference from where the last one ended. */
struct packing {
    struct buffer bytes;
    size_t read;
    uint64_t next_index, next_position;
    bool damaged;
};

void pack_slot(struct packing *packing, uint64_t chunk, const struct slot *slot);
void pack_tile(struct packing *packing, uint64_t number, const struct tile *tile);
/* False at the end, and for bad bytes, which set `damaged`. */
bool unpack_slot(struct packing *packing, uint64_t *chunk, struct slot *slot);
bool unpack_tile(struct packing *packing, uint64_t *number, struct tile *tile);

#endif
