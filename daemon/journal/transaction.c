#include "daemon/journal/transaction.h"

#include <assert.h>

struct transaction {
    struct target *target;
    struct sidecar *sidecar;
    struct committed *committed;
    const struct journal_limits *limits;
    uint64_t end; /* the committed end */
    struct delta delta;
    bool has_tail;
};

struct transaction *transaction_new(struct target *target, struct sidecar *sidecar,
                                    struct committed *committed,
                                    const struct journal_limits *limits)
{
    struct transaction transaction = {
        .target = target,
        .sidecar = sidecar,
        .committed = committed,
        .limits = limits,
        .end = committed_end(committed),
        .delta = {.length = committed_length(committed), .cut = committed_end(committed)}};
    return memory_copy(&transaction, sizeof transaction);
}

void transaction_free(struct transaction *transaction)
{
    if (transaction != NULL)
        delta_free(&transaction->delta);
    free(transaction);
}

uint64_t transaction_length(const struct transaction *transaction)
{
    return transaction->delta.length;
}

size_t transaction_page_count(const struct transaction *transaction)
{
    return transaction->delta.pages.count;
}

bool transaction_has_tail(const struct transaction *transaction)
{
    return transaction->has_tail;
}

static struct range old_blocks(const struct transaction *transaction)
{
    return (struct range){0, transaction->end};
}

static struct range new_blocks(const struct transaction *transaction)
{
    return (struct range){transaction->end, UINT64_MAX};
}

static struct range blocks_around(uint64_t offset, uint64_t size)
{
    return (struct range){offset / BLOCK, divide_up(offset + size, BLOCK)};
}

/* Reading */

/* Turns the committed bytes of some blocks into the transaction's. */
static int overlay(struct transaction *transaction, struct range blocks, char *bytes,
                   struct error *err)
{
    const struct delta *delta = &transaction->delta;
    struct range cut = range_overlap(blocks, (struct range){delta->cut, transaction->end});
    if (range_size(cut) > 0)
        memset(bytes + blocks_offset(blocks, cut.start), 0, blocks_size(cut));
    if (blocks_overlay_stored(sidecar_read_spill, transaction->sidecar, &delta->spilled.blocks,
                              blocks, bytes, err) != 0 ||
        blocks_overlay_stored(target_read, transaction->target, &delta->appended.blocks, blocks,
                              bytes, err) != 0)
        return -1;
    pages_overlay(&delta->pages, blocks, bytes);
    return 0;
}

static int read_blocks(struct transaction *transaction, struct range blocks, char *bytes,
                       struct error *err)
{
    if (pages_count(&transaction->delta.pages, blocks) == range_size(blocks)) {
        pages_overlay(&transaction->delta.pages, blocks, bytes);
        return 0;
    }
    if (!ranges_cover(&transaction->delta.spilled.blocks, blocks) &&
        committed_read(transaction->committed, blocks, bytes, err) != 0)
        return -1;
    return overlay(transaction, blocks, bytes, err);
}

int transaction_read(struct transaction *transaction, char *bytes, size_t size, uint64_t offset,
                     struct error *err)
{
    struct range blocks = blocks_around(offset, size);
    char *whole = memory_blocks(blocks_size(blocks));
    int result = read_blocks(transaction, blocks, whole, err);
    if (result == 0)
        memcpy(bytes, whole + offset % BLOCK, size);
    free(whole);
    return result;
}

/* Placing */

/* Takes blocks out of a placement, which needs their bytes for its hash. */
static int unplace(struct transaction *transaction, struct placement *placement,
                   struct range blocks, struct error *err)
{
    bool spilled = placement == &transaction->delta.spilled;
    blocks_reader *read = spilled ? sidecar_read_spill : target_read;
    void *source = spilled ? (void *)transaction->sidecar : transaction->target;
    uint64_t hash = 0;
    if (blocks_hash_stored(read, source, &placement->blocks, blocks, &hash, err) != 0)
        return -1;
    placement->hash -= hash;
    ranges_remove(&placement->blocks, blocks);
    return 0;
}

static int begin_tail(struct transaction *transaction, struct error *err)
{
    /* J1: recovery cuts off what was not committed, and needs the header to know where. */
    if (transaction->sidecar != NULL && !sidecar_is_named(transaction->sidecar) &&
        (target_follow(transaction->target, err) != 0 ||
         sidecar_follow(transaction->sidecar, err) != 0 ||
         sidecar_sync(transaction->sidecar, err) != 0))
        return -1;
    transaction->has_tail = true;
    return 0;
}

static struct placement *placement_of(struct transaction *transaction, struct range blocks)
{
    assert(blocks.start >= transaction->end || blocks.stop <= transaction->end);
    return blocks.start < transaction->end ? &transaction->delta.spilled
                                           : &transaction->delta.appended;
}

static int write_placed(struct transaction *transaction, struct range blocks, const char *bytes,
                        struct error *err)
{
    struct placement *placement = placement_of(transaction, blocks);
    if (unplace(transaction, placement, blocks, err) != 0)
        return -1;
    if (placement == &transaction->delta.spilled) {
        if (sidecar_write_spill(transaction->sidecar, blocks, bytes, err) != 0)
            return -1;
    } else if (begin_tail(transaction, err) != 0 ||
               target_write(transaction->target, blocks, bytes, err) != 0) {
        return -1;
    }
    placement->hash += blocks_hash(blocks, bytes);
    ranges_add(&placement->blocks, blocks);
    return 0;
}

/* The shorter of the gaps on either side of the range that holds a block. */
static struct range nearest_gap(const struct ranges *set, uint64_t block)
{
    assert(set->count > 1);
    size_t at = ranges_seek(set, block);
    struct range before = ALL_BLOCKS;
    struct range after = ALL_BLOCKS;
    if (at > 0)
        before = (struct range){set->items[at - 1].stop, set->items[at].start};
    if (at + 1 < set->count)
        after = (struct range){set->items[at].stop, set->items[at + 1].start};
    return range_size(before) < range_size(after) ? before : after;
}

/* Places blocks as they are, which joins the ranges on either side of them. */
static int bridge(struct transaction *transaction, struct range gap, struct error *err)
{
    if (gap.start >= transaction->end) { /* a hole in the file, which adds nothing to the hash */
        ranges_add(&transaction->delta.appended.blocks, gap);
        return 0;
    }
    char *bytes = memory_blocks(MIN(range_size(gap), PORTION_BLOCKS) * BLOCK);
    int result = 0;
    for (struct range portion; result == 0 && blocks_take(&gap, PORTION_BLOCKS, &portion);) {
        result = read_blocks(transaction, portion, bytes, err);
        if (result == 0)
            result = write_placed(transaction, portion, bytes, err);
    }
    free(bytes);
    return result;
}

/* The blocks lie on one side of the committed end. */
static int place(struct transaction *transaction, struct range blocks, const char *bytes,
                 struct error *err)
{
    if (write_placed(transaction, blocks, bytes, err) != 0)
        return -1;
    pages_remove(&transaction->delta.pages, blocks);
    const struct ranges *placed = &placement_of(transaction, blocks)->blocks;
    return placed->count > transaction->limits->ranges
               ? bridge(transaction, nearest_gap(placed, blocks.start), err)
               : 0;
}

static int place_pages(struct transaction *transaction, struct range within, struct error *err)
{
    struct ranges paged = pages_blocks(&transaction->delta.pages);
    char *bytes = memory_blocks(MIN(ranges_size(&paged) + 1, PORTION_BLOCKS) * BLOCK);
    int result = 0;
    vec_foreach (range, &paged) {
        struct range rest = range_overlap(*range, within);
        for (struct range portion; result == 0 && blocks_take(&rest, PORTION_BLOCKS, &portion);) {
            pages_overlay(&transaction->delta.pages, portion, bytes);
            result = place(transaction, portion, bytes, err);
        }
    }
    free(bytes);
    vec_free(&paged);
    return result;
}

/* New blocks go first, since they are written only once wherever they go. */
static int bound_pages(struct transaction *transaction, struct error *err)
{
    const struct pages *pages = &transaction->delta.pages;
    if (pages->count <= transaction->limits->pages)
        return 0;
    if (place_pages(transaction, new_blocks(transaction), err) != 0)
        return -1;
    return pages->count > transaction->limits->pages / 2
               ? place_pages(transaction, old_blocks(transaction), err)
               : 0;
}

/* Writing */

/* Sees to it that each of the blocks has a page. */
static int load_pages(struct transaction *transaction, struct range blocks, struct error *err)
{
    struct pages *pages = &transaction->delta.pages;
    if (pages_count(pages, blocks) == range_size(blocks))
        return 0;
    char *bytes = memory_blocks(blocks_size(blocks));
    uint64_t *old_hashes = memory_zeroed(range_size(blocks) * sizeof *old_hashes);
    int result = committed_read(transaction->committed, blocks, bytes, err);
    struct range old = range_overlap(blocks, old_blocks(transaction));
    for (uint64_t block = old.start; result == 0 && block < old.stop; block++)
        old_hashes[block - blocks.start] =
            blocks_hash((struct range){block, block + 1}, bytes + blocks_offset(blocks, block));
    if (result == 0)
        result = overlay(transaction, blocks, bytes, err);
    for (uint64_t block = blocks.start; result == 0 && block < blocks.stop; block++)
        if (pages_find(pages, block) == NULL)
            pages_put(pages,
                      (struct page){block, old_hashes[block - blocks.start],
                                    memory_copy(bytes + blocks_offset(blocks, block), BLOCK)});
    free(old_hashes);
    free(bytes);
    return result;
}

static int write_pages(struct transaction *transaction, const char *bytes, size_t size,
                       uint64_t offset, struct error *err)
{
    struct range written = {offset, offset + size}; /* in bytes */
    struct range rest = size > 0 ? blocks_around(offset, size) : (struct range){0};
    uint64_t most = divide_up(transaction->limits->pages, 8);
    for (struct range portion; blocks_take(&rest, most, &portion);) {
        if (load_pages(transaction, portion, err) != 0)
            return -1;
        for (uint64_t block = portion.start; block < portion.stop; block++) {
            struct range part =
                range_overlap(written, (struct range){block * BLOCK, (block + 1) * BLOCK});
            memcpy(pages_find(&transaction->delta.pages, block)->bytes + part.start % BLOCK,
                   bytes + (part.start - offset), range_size(part));
        }
        if (bound_pages(transaction, err) != 0)
            return -1;
    }
    return 0;
}

/* The bytes lie on one side of the committed end. */
static int write_one_side(struct transaction *transaction, const char *bytes, size_t size,
                          uint64_t offset, struct error *err)
{
    struct range whole = {divide_up(offset, BLOCK), (offset + size) / BLOCK};
    bool large = whole.stop > whole.start + transaction->limits->small;
    bool aligned = (uintptr_t)bytes % BLOCK == offset % BLOCK;
    /* Overwrites stay in memory while they fit, since spilling makes a commit heavy. */
    bool has_place =
        offset >= transaction->end * BLOCK || transaction->delta.spilled.blocks.count > 0;
    if (!large || !aligned || !has_place)
        return write_pages(transaction, bytes, size, offset, err);
    size_t before = whole.start * BLOCK - offset;
    size_t after = before + blocks_size(whole);
    if (write_pages(transaction, bytes, before, offset, err) != 0 ||
        place(transaction, whole, bytes + before, err) != 0)
        return -1;
    return write_pages(transaction, bytes + after, size - after, offset + after, err);
}

int transaction_write(struct transaction *transaction, const char *bytes, size_t size,
                      uint64_t offset, struct error *err)
{
    if (size > 0)
        transaction->delta.length = MAX(transaction->delta.length, offset + size);
    uint64_t end = transaction->end * BLOCK;
    size_t old = offset < end ? MIN(size, end - offset) : 0;
    if (write_one_side(transaction, bytes, old, offset, err) != 0)
        return -1;
    return write_one_side(transaction, bytes + old, size - old, offset + old, err);
}

/* Every byte past the length is kept zero, so growing has nothing to do. */
int transaction_set_length(struct transaction *transaction, uint64_t length, struct error *err)
{
    struct delta *delta = &transaction->delta;
    bool shrinks = length < delta->length;
    delta->length = length;
    if (!shrinks)
        return 0;
    struct range gone = {divide_up(length, BLOCK), UINT64_MAX};
    delta->cut = MIN(delta->cut, gone.start);
    pages_remove(&delta->pages, gone);
    bool in_file = ranges_touch(&delta->appended.blocks, gone);
    if (unplace(transaction, &delta->spilled, gone, err) != 0 ||
        unplace(transaction, &delta->appended, gone, err) != 0 ||
        (in_file && file_set_length(target_file(transaction->target),
                                    MAX(gone.start, transaction->end) * BLOCK, err) != 0))
        return -1;
    static const char zeros[BLOCK];
    return write_pages(transaction, zeros, block_ceil(length) - length, length, err);
}

/* Sealing */

/* Whether the block differs from the committed one, whatever its page holds. */
static bool is_changed_below(const struct transaction *transaction, uint64_t block)
{
    const struct delta *delta = &transaction->delta;
    return (block >= delta->cut && block < transaction->end) ||
           ranges_contain(&delta->spilled.blocks, block) ||
           ranges_contain(&delta->appended.blocks, block);
}

/* J4 needs a superblock to mark, and a publish needs its block as a page. */
static int check_superblock(struct transaction *transaction, struct error *err)
{
    uint64_t offset = sidecar_header(transaction->sidecar)->baseline.superblock;
    struct range block = superblock_block(offset);
    if (is_changed_below(transaction, block.start) && load_pages(transaction, block, err) != 0)
        return -1;
    const struct page *page = pages_find(&transaction->delta.pages, block.start);
    if (page == NULL || superblock_is_plain(page->bytes, offset, transaction->delta.length))
        return 0;
    return target_refuse_contents(transaction->target, err);
}

/* libhdf5 rewrites a whole heap or index to change a few of its bytes. */
static void drop_unchanged_pages(struct transaction *transaction)
{
    struct pages *pages = &transaction->delta.pages;
    for (size_t i = pages->count; i-- > 0;) {
        const struct page *page = &pages->items[i];
        struct range block = {page->block, page->block + 1};
        if (blocks_hash(block, page->bytes) == page->old_hash &&
            !is_changed_below(transaction, page->block))
            pages_remove(pages, block);
    }
}

/* A full disk must fail the commit, and not the publish, which would leave the file marked. */
static int reserve_room(struct transaction *transaction, struct error *err)
{
    const struct delta *delta = &transaction->delta;
    struct ranges needed = ranges_copy(&delta->spilled.blocks);
    /* Only zeros can be a hole. So can an appended block, if it is part of a bridge. */
    vec_foreach (page, &delta->pages)
        if (page->old_hash == 0)
            ranges_add(&needed, (struct range){page->block, page->block + 1});
    /* The last block also shows that the file system takes a file of this length. */
    uint64_t end = divide_up(delta->length, BLOCK);
    if (end > transaction->end && !ranges_contain(&delta->appended.blocks, end - 1))
        ranges_add(&needed, (struct range){end - 1, end});
    int result = 0;
    vec_foreach (range, &needed)
        if (result == 0)
            result = target_reserve(transaction->target, *range, err);
    vec_free(&needed);
    return result;
}

int transaction_seal(struct transaction *transaction, struct delta *sealed, struct error *err)
{
    struct delta *delta = &transaction->delta;
    if (check_superblock(transaction, err) != 0)
        return -1;
    drop_unchanged_pages(transaction);
    if ((pages_count(&delta->pages, new_blocks(transaction)) > transaction->limits->small &&
         place_pages(transaction, new_blocks(transaction), err) != 0) ||
        reserve_room(transaction, err) != 0 ||
        blocks_hash_stored(committed_read, transaction->committed, &delta->spilled.blocks,
                           ALL_BLOCKS, &delta->old_hash, err) != 0)
        return -1;
    vec_foreach (page, &delta->pages)
        delta->old_hash += page->old_hash;

    /* J2: an entry never reaches the disk before the blocks that it names. */
    if ((transaction->has_tail && file_sync(target_file(transaction->target), err) != 0) ||
        (delta->spilled.blocks.count > 0 && sidecar_sync(transaction->sidecar, err) != 0))
        return -1;
    *sealed = *delta;
    *delta = (struct delta){0};
    return 0;
}

int transaction_place_all(struct transaction *transaction, struct error *err)
{
    assert(transaction->end == 0);
    if (place_pages(transaction, ALL_BLOCKS, err) != 0)
        return -1;
    return file_set_length(target_file(transaction->target), transaction->delta.length, err);
}
