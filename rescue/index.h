/* Chunk indexes. Each of HDF5's six kinds is read as far as it survives. A broken one is replaced
 * by a version 1 B-tree, the one kind that suits every shape and that every reader knows. */
#ifndef RESCUE_INDEX_H
#define RESCUE_INDEX_H

#include "rescue/array.h"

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

void index_read(struct draft *draft, const struct array *array, unsigned node_capacity,
                struct index *index);
void index_free(struct index *index);
/* Orders the tiles after some were added. */
void index_sort(struct index *index);
/* Builds a new index of `tiles` at the end of the draft, and points the dataset at it. */
void index_rebuild(const struct index *index);

/* The rest is for the files that know one kind. */

/* Loads a node, which is bad if it overlaps another: no walk can then loop. */
struct fields index_load_node(struct index *index, uint64_t address, uint64_t size, bool checked);
/* Adds the tile at a position in the grid. Its `number` is not read. */
void index_add(struct index *index, const uint64_t *position, struct found_tile tile);
/* Takes an address, with a size and mask if the dataset has filters, from all of `entry`. */
struct found_tile index_take_entry(const struct index *index, struct fields *entry);
/* Adds the tile that is element `element` of an array over the maximum shape. */
void index_add_element(struct index *index, uint64_t element, struct found_tile tile);
void index_position(const struct array *array, uint64_t number, uint64_t *position);

void btree1_read(struct index *index);
uint64_t btree1_write(const struct index *index); /* returns the root's address */
void btree2_read(struct index *index);
void fixed_array_read(struct index *index);
void extensible_array_read(struct index *index);

#endif
