/* One dataset's share of a commit, on the commit thread: checked, given room, and then stored. */
#ifndef STORE_PART_H
#define STORE_PART_H

#include "daemon/store/shared_tiles.h"

struct part {
    struct dataset *dataset;
    struct slot slot;
    struct pieces pieces;
    uint64_t size;           /* of those */
    struct tile_moves moves; /* if the dataset shares its tiles */
};

/* Checks that the pieces are what the slot's rows need, and works out the slot's digest. */
int part_check(struct committer *committer, struct part *part, struct error *err);
/* The most bytes of records that storing a chunk in that slot adds. */
uint64_t part_record_size(const struct schema *schema, const struct slot *slot);
/* Takes the space that it needs. After this only the disk can fail part_store. */
int part_prepare(struct committer *committer, struct part *part, struct error *err);
/* Adds its records to the current commit. */
int part_store(struct committer *committer, struct part *part, uint64_t chunk, struct error *err);
void part_free(struct committer *committer, struct part *part);

#endif
