/* Chunk indexes. Each of HDF5's six kinds is read as far as it survives. A broken one is replaced
 * by a version 1 B-tree, the one kind that suits every shape and that every reader knows. */
#ifndef FORMAT_INDEX_H
#define FORMAT_INDEX_H

#include "daemon/format/array.h"

enum __attribute__((packed)) tile_state {
    TILE_UNREAD,
    TILE_SOUND,
    TILE_UNREADABLE, /* the disk failed */
    TILE_STALE,      /* it decodes, but is shorter than its entry says */
    TILE_BAD,        /* it does not decode */
};

struct found_tile {
    uint64_t number;
    uint64_t address;
    uint32_t size;
    uint16_t mask;
    bool salvaged; /* a node lists it, but libhdf5 would not find it there */
    enum tile_state state;
};

struct index {
    struct draft *draft;
    const struct array *array;
    unsigned node_capacity;
    VEC(struct found_tile) tiles; /* those within the shape and on the disk, by rising number */
    struct ranges nodes;          /* the space that its nodes take, or were meant to */
    uint64_t bad_nodes;           /* absent, damaged, or at odds with their neighbours */
    uint64_t cut_tiles;           /* listed, but not on the disk */
    uint64_t outside_tiles;       /* beyond the shape */
};

/* Never fails: what is damaged is counted. A dataset without tiles has an empty index.
 * `node_capacity` is the superblock's. */
void index_read(struct draft *draft, const struct array *array, unsigned node_capacity,
                struct index *index);
void index_free(struct index *index);
/* Orders the tiles after some were added. */
void index_sort(struct index *index);
/* Builds a new index of `tiles` at the end of the draft, and points the dataset at it. */
void index_rebuild(const struct index *index);

#endif
