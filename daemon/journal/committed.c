#include "daemon/journal/committed.h"

#include <assert.h>

struct committed {
    struct target *target;
    struct sidecar *sidecar;
    uint64_t length;
    /* A publish applies these in this order. The first two are those of a heavy commit. */
    struct range zeroed;
    struct ranges spilled;
    struct pages pages;
};

struct committed *committed_new(struct target *target, struct sidecar *sidecar)
{
    struct committed committed = {.target = target, .sidecar = sidecar};
    if (sidecar != NULL)
        committed.length = sidecar_header(sidecar)->baseline.length;
    return memory_copy(&committed, sizeof committed);
}

static void forget_changes(struct committed *committed)
{
    committed->zeroed = (struct range){0};
    vec_free(&committed->spilled);
    pages_free(&committed->pages);
}

void committed_free(struct committed *committed)
{
    if (committed != NULL)
        forget_changes(committed);
    free(committed);
}

uint64_t committed_length(const struct committed *committed)
{
    return committed->length;
}

uint64_t committed_end(const struct committed *committed)
{
    return divide_up(committed->length, BLOCK);
}

size_t committed_page_count(const struct committed *committed)
{
    return committed->pages.count;
}

bool committed_is_heavy(const struct committed *committed)
{
    return range_size(committed->zeroed) > 0 || committed->spilled.count > 0;
}

int committed_read(void *source, struct range blocks, char *bytes, struct error *err)
{
    struct committed *committed = source;
    assert(!committed_is_heavy(committed));
    struct range inside = range_overlap(blocks, (struct range){0, committed_end(committed)});
    memset(bytes + blocks_size(inside), 0, blocks_size(blocks) - blocks_size(inside));
    if (pages_count(&committed->pages, inside) < range_size(inside) &&
        target_read(committed->target, inside, bytes, err) != 0)
        return -1;
    pages_overlay(&committed->pages, inside, bytes);
    return 0;
}

int committed_hash_under(struct committed *committed, const struct delta *delta, uint64_t *hash,
                         struct error *err)
{
    struct ranges paged = pages_blocks(&delta->pages);
    uint64_t under_pages = 0;
    int result =
        blocks_hash_stored(committed_read, committed, &paged, ALL_BLOCKS, &under_pages, err);
    vec_free(&paged);
    if (result != 0 || blocks_hash_stored(committed_read, committed, &delta->spilled.blocks,
                                          ALL_BLOCKS, hash, err) != 0)
        return -1;
    *hash += under_pages;
    return 0;
}

static uint64_t superblock_offset(const struct committed *committed)
{
    return sidecar_header(committed->sidecar)->baseline.superblock;
}

/* A commit that changes the superblock's block always has it as a page. */
static const struct page *superblock_page(const struct committed *committed)
{
    return pages_find(&committed->pages, superblock_block(superblock_offset(committed)).start);
}

uint64_t committed_witness(const struct committed *committed)
{
    const struct page *page = superblock_page(committed);
    return page != NULL ? superblock_witness(page->bytes, superblock_offset(committed))
                        : sidecar_header(committed->sidecar)->baseline.witness;
}

void committed_add(struct committed *committed, struct delta *delta)
{
    assert(!committed_is_heavy(committed) && delta->cut <= committed_end(committed));
    committed->zeroed = (struct range){delta->cut, committed_end(committed)};
    ranges_add_all(&committed->spilled, &delta->spilled.blocks);
    committed->length = delta->length;
    pages_remove(&committed->pages, committed->zeroed);
    vec_foreach (range, &committed->spilled)
        pages_remove(&committed->pages, *range);
    vec_foreach (page, &delta->pages)
        pages_put(&committed->pages, *page);
    delta->pages.count = 0;
    delta_free(delta);
}

/* Writes the spilled blocks and the pages, apart from the superblock's. */
static int write_changes(struct committed *committed, const struct ranges *changed,
                         struct error *err)
{
    struct ranges ranges = ranges_copy(changed);
    ranges_remove(&ranges, superblock_block(superblock_offset(committed)));
    char *bytes = memory_blocks(MIN(ranges_size(changed) + 1, PORTION_BLOCKS) * BLOCK);
    int result = 0;
    vec_foreach (rest, &ranges) {
        for (struct range portion; result == 0 && blocks_take(rest, PORTION_BLOCKS, &portion);) {
            result = blocks_overlay_stored(sidecar_read_spill, committed->sidecar,
                                           &committed->spilled, portion, bytes, err);
            pages_overlay(&committed->pages, portion, bytes);
            if (result == 0)
                result = target_write(committed->target, portion, bytes, err);
        }
    }
    free(bytes);
    vec_free(&ranges);
    return result;
}

static int apply_changes(struct committed *committed, struct error *err)
{
    struct ranges changed = pages_blocks(&committed->pages);
    ranges_add_all(&changed, &committed->spilled);
    /* The changed blocks are not punched, since that would give up the room set aside for them. */
    struct ranges zeros = ranges_gaps(
        &changed, range_overlap(committed->zeroed, (struct range){0, committed_end(committed)}));
    int result = 0;
    vec_foreach (range, &zeros)
        if (result == 0)
            result = target_zero(committed->target, *range, err);
    if (result == 0)
        result = write_changes(committed, &changed, err);
    vec_free(&zeros);
    vec_free(&changed);
    return result;
}

static int write_superblock(struct committed *committed, char *block, unsigned version,
                            struct error *err)
{
    uint64_t offset = superblock_offset(committed);
    superblock_set_version(block, offset, version);
    return target_write(committed->target, superblock_block(offset), block, err);
}

static int trim(struct committed *committed, struct error *err)
{
    return file_set_length(target_file(committed->target), committed->length, err);
}

/* All of a publish but its last sync. `block` is the superblock's, as the disk has it. */
static int publish_with(struct committed *committed, char *block, bool keep_tail, struct error *err)
{
    struct file *file = target_file(committed->target);
    struct baseline next = sidecar_header(committed->sidecar)->baseline;
    next.length = committed->length;
    next.witness = committed_witness(committed);

    /* J4: readers are turned away before the first byte changes. */
    if (sidecar_note_count(committed->sidecar, err) != 0 ||
        write_superblock(committed, block, JOURNAL_MARK, err) != 0 || file_sync(file, err) != 0)
        return -1;
    const struct page *page = superblock_page(committed);
    if (page != NULL) {
        memcpy(block, page->bytes, BLOCK);
        next.version = superblock_version(block, next.superblock);
    }
    /* J5: the superblock's block stays whole for now. A cut that reached the disk without the new
     * superblock would leave part of the old one, which no witness knows. */
    uint64_t length = MAX(committed->length, superblock_block(next.superblock).stop * BLOCK);
    if ((page != NULL && write_superblock(committed, block, JOURNAL_MARK, err) != 0) ||
        apply_changes(committed, err) != 0 ||
        (!keep_tail && file_set_length(file, length, err) != 0) || file_sync(file, err) != 0)
        return -1;
    /* J5: the log is emptied under the mark. So a file without one has had no part of its log
     * applied, and any difference that recovery finds in it is somebody else's work. */
    if (sidecar_restart(committed->sidecar, &next, err) != 0 ||
        write_superblock(committed, block, (unsigned)next.version, err) != 0)
        return -1;
    return length > committed->length && !keep_tail ? trim(committed, err) : 0;
}

static int publish_unsynced(struct committed *committed, bool keep_tail, struct error *err)
{
    assert(!(keep_tail && committed_is_heavy(committed)));
    char *block = memory_blocks(BLOCK);
    int result =
        target_read(committed->target, superblock_block(superblock_offset(committed)), block, err);
    if (result == 0)
        result = publish_with(committed, block, keep_tail, err);
    free(block);
    if (result != 0)
        return -1;
    if (committed_is_heavy(committed))
        sidecar_release_spill(committed->sidecar);
    forget_changes(committed);
    return 0;
}

int committed_publish(struct committed *committed, bool keep_tail, struct error *err)
{
    /* J3: what a flush has published is also what a power cut leaves. */
    return publish_unsynced(committed, keep_tail, err) == 0
               ? file_sync(target_file(committed->target), err)
               : -1;
}

int committed_finish(struct committed *committed, bool marked, struct error *err)
{
    bool publishes = marked || sidecar_entry_count(committed->sidecar) > 0;
    if ((publishes ? publish_unsynced(committed, false, err) : trim(committed, err)) != 0)
        return -1;
    target_unprotect(committed->target, (uint32_t)sidecar_header(committed->sidecar)->mode);
    /* J7: the file must stand by itself before its journal goes. */
    return file_sync(target_file(committed->target), err) == 0
               ? sidecar_remove(committed->sidecar, err)
               : -1;
}
