#include "rescue/blanks.h"

#include "daemon/format/zeros.h"

#define TELLING_SIZE 512
#define SEARCHED_BYTES (64 * MIB)

static void mark_wiped_tiles(struct contents *contents, struct index *index,
                             const struct ranges *wiped, struct suspect_rows *rows)
{
    bool filtered = array_is_filtered(index->array);
    vec_foreach (tile, &index->tiles) {
        struct range space = found_tile_space(tile);
        if (!ranges_touch(wiped, space))
            continue;
        if (filtered)
            contents_check_tile(contents, index, tile, rows);
        bool vouched = filtered && tile->state == TILE_SOUND && !zeros_reach_into(wiped, space);
        if (tile->state != TILE_BAD && !vouched)
            ranges_add(&rows->wiped, array_tile_rows(index->array, tile->number));
    }
}

void blanks_find_wiped(struct contents *contents, struct index *index, const struct ranges *wiped,
                       struct suspect_rows *rows)
{
    const struct array *array = index->array;
    mark_wiped_tiles(contents, index, wiped, rows);
    uint64_t row_size = array_row_size(array);
    if (array->storage != STORAGE_CONTIGUOUS || array->address == ADDRESS_NONE || row_size == 0)
        return;
    struct range data = {array->address, array->address + array->rows * row_size};
    for (size_t i = ranges_seek(wiped, data.start); i < wiped->count; i++) {
        struct range hit = range_overlap(wiped->items[i], data);
        if (range_size(hit) == 0)
            break;
        ranges_add(&rows->wiped, (struct range){(hit.start - data.start) / row_size,
                                                divide_up(hit.stop - data.start, row_size)});
    }
}

/* Contiguous data has no index, but what was never written is zeros: a hole of the file, unless
 * that was copied, or pointers to heaps that libhdf5 has cleared. */
static void find_zero_rows(const struct index *index, struct ranges *blank)
{
    const struct array *array = index->array;
    uint64_t row_size = array_row_size(array);
    if (row_size == 0 || !draft_holds(index->draft, array->address, array->size))
        return;
    struct range data = {array->address, array->address + array->size};
    uint64_t zeros = zeros_trailing_start(index->draft, data, SEARCHED_BYTES);
    if (zeros == ADDRESS_NONE || zeros == data.start)
        return;
    if (array_uses_heaps(index->array) || data.stop - zeros >= TELLING_SIZE)
        ranges_add(blank, (struct range){divide_up(zeros - data.start, row_size), array->rows});
}

/* After a power cut an index may list tiles that never left the page cache. A longer run of
 * zeros than we search, or one with no data before it, is taken to be meant. */
static void find_zero_tiles(const struct index *index, struct ranges *blank)
{
    const struct found_tile *tiles = index->tiles.items;
    size_t count = index->tiles.count, first = count;
    for (uint64_t spent = 0; first > 0; first--) {
        const struct found_tile *tile = &tiles[first - 1];
        if (!zeros_fill(index->draft, found_tile_space(tile)))
            break;
        if (spent > SEARCHED_BYTES)
            return;
        spent += index->array->tile_size;
    }
    for (size_t i = first; first > 0 && i < count; i++)
        ranges_add(blank, array_tile_rows(index->array, tiles[i].number));
}

void blanks_find_unwritten(const struct index *index, struct ranges *blank)
{
    const struct array *array = index->array;
    if (array->storage == STORAGE_CONTIGUOUS)
        find_zero_rows(index, blank);
    else if (!array_is_filtered(array) && array->tile_size >= TELLING_SIZE)
        find_zero_tiles(index, blank);
}
