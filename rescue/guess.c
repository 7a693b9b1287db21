#include "rescue/guess.h"

#include "daemon/format/zeros.h"

#include <assert.h>

/* libhdf5 packs smaller pieces of array data into blocks of this size. */
#define SMALL_DATA_BLOCK 2048

static bool starts_like_metadata(struct draft *draft, uint64_t address)
{
    static const char *const signatures[] = {"TREE", "HEAP", "SNOD", "GCOL", "OHDR", "OCHK",
                                             "FRHP", "FHDB", "FHIB", "BTHD", "BTIN", "BTLF",
                                             "EAHD", "EAIB", "EASB", "EADB", "FAHD", "FADB"};
    char bytes[4];
    draft_read(draft, address, bytes, sizeof bytes);
    for (size_t i = 0; i < COUNT_OF(signatures); i++)
        if (memcmp(bytes, signatures[i], sizeof bytes) == 0)
            return true;
    return false;
}

/* The unexplained space that comes next. Unless it reaches the end of the file, it must be a whole
 * number of tiles: otherwise something else lies in it, and no place in it can be trusted. */
static struct range next_gap(const struct index *index, const struct ranges *taken, uint64_t from)
{
    assert(index->array->tile_size > 0);
    size_t next = ranges_seek(taken, from);
    if (next < taken->count && taken->items[next].start <= from)
        from = taken->items[next++].stop;
    uint64_t end = draft_stored_end(index->draft);
    uint64_t stop = next < taken->count ? MIN(taken->items[next].start, end) : end;
    bool fits = from < stop && (stop == end || (stop - from) % index->array->tile_size == 0);
    return (struct range){from, fits ? stop : from};
}

/* Where the search for the first tile starts. Only a version 1 B-tree has its root just before that
 * tile, and even then small tiles first fill the block that earlier data has begun. */
static uint64_t first_place(const struct index *index, struct no_tiles space)
{
    const struct array *array = index->array;
    struct draft *draft = index->draft;
    if (array->index != INDEX_BTREE1)
        return ADDRESS_NONE;
    vec_foreach (data, space.data) {
        struct range place = {data->stop, data->stop + array->tile_size};
        if (array->tile_size < SMALL_DATA_BLOCK && place.stop <= array->address &&
            !ranges_touch(space.taken, place) && !starts_like_metadata(draft, place.start) &&
            !zeros_fill(draft, place))
            return place.start;
    }
    return array->address;
}

static uint64_t guess_run(struct index *index, struct no_tiles space, struct range numbers,
                          struct range between, struct ranges *inferred)
{
    uint64_t size = index->array->tile_size, number = numbers.start;
    for (struct range gap = {between.start, between.start}; number < numbers.stop; number++) {
        if (range_size(gap) == 0)
            gap = next_gap(index, space.taken, gap.stop);
        if (range_size(gap) < size || gap.start >= between.stop ||
            starts_like_metadata(index->draft, gap.start) ||
            zeros_reach_into(space.wiped, (struct range){gap.start, gap.start + size}))
            break;
        if (inferred != NULL) {
            vec_push(&index->tiles,
                     (struct found_tile){number, gap.start, (uint32_t)size, 0, true, TILE_UNREAD});
            ranges_add(inferred, array_tile_rows(index->array, number));
        }
        gap.start += size;
    }
    return number - numbers.start;
}

uint64_t guess_tiles(struct index *index, struct no_tiles space, struct ranges *inferred)
{
    const struct array *array = index->array;
    if (array->storage != STORAGE_TILED || array_is_filtered(array) || index->bad_nodes == 0)
        return 0;
    uint64_t from = first_place(index, space);
    uint64_t first = 0, found = 0;
    size_t known = index->tiles.count;
    for (size_t i = 0; i <= known; i++) {
        struct found_tile next = {.number = array->grid[0] * array->columns,
                                  .address = ADDRESS_NONE};
        if (i < known)
            next = index->tiles.items[i];
        if (from < next.address)
            found += guess_run(index, space, (struct range){first, next.number},
                               (struct range){from, next.address}, inferred);
        first = next.number + 1;
        from = next.address + next.size;
    }
    index_sort(index);
    return found;
}
