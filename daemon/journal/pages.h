/* Blocks of the HDF5 file in memory, and the hash of any set of blocks. Every range in the journal
 * engine counts blocks, unless its name says bytes. */
#ifndef JOURNAL_PAGES_H
#define JOURNAL_PAGES_H

#include "base/error.h"
#include "base/ranges.h"

/* The most blocks that are read or written at once. */
#define PORTION_BLOCKS (4 * MIB / BLOCK)

static inline size_t blocks_size(struct range blocks)
{
    return range_size(blocks) * BLOCK;
}

/* Where a block lies in memory that holds `blocks`. */
static inline size_t blocks_offset(struct range blocks, uint64_t block)
{
    return (block - blocks.start) * BLOCK;
}

/* Moves up to `most` blocks from the start of `rest` to `portion`. False if there are none. */
bool blocks_take(struct range *rest, uint64_t most, struct range *portion);

/* The hash of a set of blocks is the sum of each block's, so that a block can be added or taken out
 * in any order. A block of zeros adds nothing, so holes need not be read. */
uint64_t blocks_hash(struct range blocks, const char *bytes);

/* Fills aligned memory with some blocks. */
typedef int blocks_reader(void *source, struct range blocks, char *bytes, struct error *err);
/* Reads those of `blocks` that are in `set` to their places in `bytes`, and leaves the rest. */
int blocks_overlay_stored(blocks_reader *read, void *source, const struct ranges *set,
                          struct range blocks, char *bytes, struct error *err);
/* The hash of those blocks of `set` that lie `within` a range. */
int blocks_hash_stored(blocks_reader *read, void *source, const struct ranges *set,
                       struct range within, uint64_t *hash, struct error *err);

#define ALL_BLOCKS ((struct range){0, UINT64_MAX})

struct page {
    uint64_t block;
    uint64_t old_hash; /* of the committed block that a transaction's page hides */
    char *bytes;
};

/* Sorted by block, and empty when zeroed. It owns the bytes. */
struct pages {
    struct page *items;
    size_t count, capacity;
};

/* NULL if there is none. It lasts until the set changes. */
struct page *pages_find(const struct pages *pages, uint64_t block);
/* Takes over the page, in place of any for the same block. */
void pages_put(struct pages *pages, struct page page);
void pages_remove(struct pages *pages, struct range blocks);
void pages_free(struct pages *pages);

size_t pages_count(const struct pages *pages, struct range blocks);
/* The caller frees the result. */
struct ranges pages_blocks(const struct pages *pages);
/* Copies the pages among `blocks` to their places in `bytes`, and leaves the rest as it is. */
void pages_overlay(const struct pages *pages, struct range blocks, char *bytes);

#endif
