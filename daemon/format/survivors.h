/* The structures that a scan finds by their signatures, wherever they lie and whoever names them.
 * A survivor is only a lead: it may be stale, or array data that looks like a structure. */
#ifndef FORMAT_SURVIVORS_H
#define FORMAT_SURVIVORS_H

#include "daemon/format/draft.h"

/* How far past a place the search may read. */
#define SURVIVOR_HEAD_SIZE 128

enum survivor_kind {
    SURVIVOR_FILE, /* the superblock of an HDF5 file that is stored within this one */
    SURVIVOR_HEADER,
    SURVIVOR_SYMBOL_NODE,
    SURVIVOR_GLOBAL_HEAP,
    SURVIVOR_TILE_NODE, /* of a version 1 chunk index */
    SURVIVOR_TILE_LEAF, /* the same, if it is a leaf whose root may be gone */
    /* The rest have checksums. */
    SURVIVOR_HEAP_BLOCK, /* a direct block of a fractal heap */
    SURVIVOR_NAME_NODE,  /* of the version 2 B-tree over a group's names */
    SURVIVOR_INDEX_BLOCK,
    SURVIVOR_SECONDARY_BLOCK,
    SURVIVOR_DATA_BLOCK,
    SURVIVOR_OTHER,
};

struct survivor {
    uint64_t address;
    /* Another structure that it names, or ADDRESS_NONE. For a block that is its owner's header. */
    uint64_t names;
    /* Of a block, its offset in its heap or array. Of a file or a global heap, its size. */
    uint64_t number;
    enum survivor_kind kind;
};

struct survivor_list {
    struct survivor *items;
    size_t count, capacity;
};

struct survivors {
    struct survivor_list all;    /* by address */
    struct survivor_list blocks; /* by owner, kind and address */
    uint64_t flushed_end;        /* what lies from here on was written after the last flush */
};

/* Adds those that start in `size` bytes from `address`. SURVIVOR_HEAD_SIZE more bytes must follow
 * in memory. Any thread may call it. */
void survivors_search(const struct draft *draft, const uint8_t *bytes, size_t size,
                      uint64_t address, struct survivor_list *list);
/* Sorts `all`, takes `shift` off its addresses, drops what lies within a stored file or within
 * `excluded`, and fills in `blocks`. */
void survivors_arrange(struct survivors *survivors, uint64_t shift, const struct ranges *excluded);
void survivors_free(struct survivors *survivors);

/* The one that starts there, or NULL. */
const struct survivor *survivors_at(const struct survivors *survivors, uint64_t address);
/* Whether any starts within `space`. */
bool survivors_touch(const struct survivors *survivors, struct range space);
/* A view of the blocks that name the header at `owner`. `survivors` may be NULL. */
struct survivor_list survivors_owned_by(const struct survivors *survivors, uint64_t owner);
/* Its size, if its head or the place of its checksum tells that, and otherwise 0. */
uint64_t survivor_measure(struct draft *draft, const struct survivor *survivor);

#endif
