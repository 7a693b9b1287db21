/* Chunk indexes. Each of HDF5's six kinds is read as far as it survives. A broken one is replaced
 * by a version 1 B-tree, the one kind that suits every shape and that every reader knows. */
#ifndef FORMAT_INDEX_H
#define FORMAT_INDEX_H

#include "daemon/format/array.h"
#include "daemon/format/survivors.h"

/* libhdf5 takes room for smaller structures, and for smaller data, in blocks of this size. */
#define ALLOCATION_BLOCK 2048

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

static inline struct range found_tile_space(const struct found_tile *tile)
{
    return (struct range){tile->address, tile->address + tile->size};
}

struct found_tiles {
    struct found_tile *items;
    size_t count, capacity;
};

struct index {
    struct draft *draft;
    const struct array *array;
    unsigned node_capacity;
    const struct survivors *survivors; /* or NULL */
    struct found_tiles tiles; /* those within the shape and on the disk, by rising number */
    struct ranges nodes;      /* the space that its nodes take, or were meant to */
    uint64_t bad_nodes;       /* absent, damaged, or at odds with their neighbours */
    bool false_root;          /* a node of some other tree lies in its root's place */
    uint64_t cut_tiles;       /* listed, but not on the disk */
    uint64_t outside_tiles;   /* beyond the shape */
    uint64_t odd_tiles;       /* listed with a size of their own, as plain tiles are not */
    uint64_t listed_rows;     /* how far along axis 0 the tiles from after the last flush reach */
};

/* Never fails: what is damaged is counted. A dataset without tiles has an empty index.
 * `node_capacity` is the superblock's. */
void index_read(struct draft *draft, const struct array *array, unsigned node_capacity,
                struct index *index);
/* The same, with the nodes among `survivors` that are provably its own, where nothing leads to
 * them. If it lists tiles from after the last flush, the array is made long enough for those. */
void index_salvage(struct draft *draft, struct array *array, unsigned node_capacity,
                   const struct survivors *survivors, struct index *index);
void index_free(struct index *index);
/* The tiles in the leaves that are not `taken`, if they suit the dataset. Nothing proves that they
 * are its own. The caller frees them. */
struct found_tiles index_find_strays(const struct index *index, const struct survivors *survivors,
                                     const struct ranges *taken);
/* Where the data of any dataset lies, as far as the index knows. */
struct ranges index_data_space(const struct index *index);
/* The size of the nodes that libhdf5 allocates just before tile `number`, if tiles are written in
 * order. It is 1 where it may allocate small ones. */
uint64_t index_growth(const struct index *index, uint64_t number);
/* Orders the tiles after some were added, and keeps at most one entry for each. */
void index_sort(struct index *index);
/* Builds a new index of `tiles` at the end of the draft, and points the dataset at it. */
void index_rebuild(const struct index *index);

#endif
