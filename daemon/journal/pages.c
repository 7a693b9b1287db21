#include "daemon/journal/pages.h"

#include "base/hash.h"

bool blocks_take(struct range *rest, uint64_t most, struct range *portion)
{
    if (rest->start >= rest->stop)
        return false;
    *portion = (struct range){rest->start, rest->start + MIN(range_size(*rest), most)};
    rest->start = portion->stop;
    return true;
}

uint64_t blocks_hash(struct range blocks, const char *bytes)
{
    static const char zeros[BLOCK];
    uint64_t of_zeros = XXH3_64bits(zeros, BLOCK);
    uint64_t sum = 0;
    for (uint64_t block = blocks.start; block < blocks.stop; block++) {
        uint64_t of_bytes = XXH3_64bits(bytes + blocks_offset(blocks, block), BLOCK);
        /* An odd factor ties the bytes to their place, and loses no bit of their hash. */
        sum += (of_bytes - of_zeros) * (2 * block + 1);
    }
    return sum;
}

int blocks_overlay_stored(blocks_reader *read, void *source, const struct ranges *set,
                          struct range blocks, char *bytes, struct error *err)
{
    for (size_t i = ranges_seek(set, blocks.start);
         i < set->count && set->items[i].start < blocks.stop; i++) {
        struct range part = range_overlap(set->items[i], blocks);
        if (read(source, part, bytes + blocks_offset(blocks, part.start), err) != 0)
            return -1;
    }
    return 0;
}

int blocks_hash_stored(blocks_reader *read, void *source, const struct ranges *set,
                       struct range within, uint64_t *hash, struct error *err)
{
    *hash = 0;
    int result = 0;
    for (size_t i = ranges_seek(set, within.start);
         i < set->count && set->items[i].start < within.stop; i++) {
        struct range rest = range_overlap(set->items[i], within);
        char *bytes = memory_blocks(MIN(range_size(rest), PORTION_BLOCKS) * BLOCK);
        for (struct range portion; result == 0 && blocks_take(&rest, PORTION_BLOCKS, &portion);) {
            result = read(source, portion, bytes, err);
            if (result == 0)
                *hash += blocks_hash(portion, bytes);
        }
        free(bytes);
    }
    return result;
}

/* The position of the first page at or after a block. */
static size_t seek(const struct pages *pages, uint64_t block)
{
    size_t low = 0;
    size_t high = pages->count;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (pages->items[middle].block < block)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

struct page *pages_find(const struct pages *pages, uint64_t block)
{
    size_t at = seek(pages, block);
    return at < pages->count && pages->items[at].block == block ? &pages->items[at] : NULL;
}

void pages_put(struct pages *pages, struct page page)
{
    struct page *old = pages_find(pages, page.block);
    if (old != NULL) {
        free(old->bytes);
        *old = page;
    } else {
        size_t at = seek(pages, page.block);
        vec_insert(pages, at, page);
    }
}

void pages_remove(struct pages *pages, struct range blocks)
{
    size_t first = seek(pages, blocks.start);
    size_t count = pages_count(pages, blocks);
    for (size_t i = first; i < first + count; i++)
        free(pages->items[i].bytes);
    if (count > 0)
        vec_erase(pages, first, count);
}

void pages_free(struct pages *pages)
{
    pages_remove(pages, ALL_BLOCKS);
    vec_free(pages);
}

size_t pages_count(const struct pages *pages, struct range blocks)
{
    return seek(pages, blocks.stop) - seek(pages, blocks.start);
}

struct ranges pages_blocks(const struct pages *pages)
{
    struct ranges blocks = {0};
    vec_foreach (page, pages)
        ranges_add(&blocks, (struct range){page->block, page->block + 1});
    return blocks;
}

void pages_overlay(const struct pages *pages, struct range blocks, char *bytes)
{
    size_t stop = seek(pages, blocks.stop);
    for (size_t i = seek(pages, blocks.start); i < stop; i++)
        memcpy(bytes + blocks_offset(blocks, pages->items[i].block), pages->items[i].bytes, BLOCK);
}
