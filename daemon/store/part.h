/* One dataset's share of a commit, on the commit thread: checked, given room, and then stored. */
#ifndef STORE_PART_H
#define STORE_PART_H

#include "daemon/store/pieces.h"
#include "daemon/store/state.h"

struct part {
    struct dataset *dataset;
    struct slot slot;
    VEC(struct stored_piece *) pieces;
    uint64_t size;       /* of those */
    VEC(uint64_t) moves; /* for each shared tile: its new address, or 0 to fill it where it lies */
};

/* Checks that the pieces are what the slot's rows need, and works out the slot's digest. */
int part_check(struct store *store, struct part *part, struct error *err);
/* The most bytes of operations that storing it adds. */
uint64_t part_record_size(const struct part *part);
/* Takes the space that it needs. After this only the disk can fail part_store. */
int part_prepare(struct store *store, struct part *part, struct error *err);
/* Puts it in the catalog and the group, as a part of the catalog's current commit. */
int part_store(struct store *store, struct part *part, uint64_t chunk, struct error *err);
void part_free(struct store *store, struct part *part);

/* shared.c: the same steps for a dataset whose chunks share tiles. */
int shared_digest(struct store *store, struct part *part, struct error *err);
int shared_prepare(struct store *store, struct part *part, struct error *err);
int shared_store(struct store *store, struct part *part, struct error *err);

void part_set_tile(struct store *store, struct dataset *dataset, uint64_t number, struct tile tile);

#endif
