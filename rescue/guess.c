#include "rescue/guess.h"

#include "daemon/format/zeros.h"
#include "rescue/guess_search.h"

/* Where the search for the first tile starts. That follows its index, but small tiles first fill
 * the block that earlier data has begun. */
static uint64_t first_place(const struct array *array, const struct terrain *terrain)
{
    uint64_t index = MIN(array->address, terrain->survivors->flushed_end);
    if (array_is_filtered(array) || array->tile_size >= ALLOCATION_BLOCK)
        return index;
    vec_foreach (data, terrain->data) {
        struct range place = {data->stop, data->stop + array->tile_size};
        if (place.stop <= index && !ranges_touch(terrain->taken, place) &&
            !survivors_touch(terrain->survivors, place) && !zeros_fill(terrain->draft, place))
            return place.start;
    }
    return index;
}

static uint64_t tile_limit(const struct array *array)
{
    return divide_up(array_row_limit(array), array->tile[0]) * array->columns;
}

bool guess_has_room(const struct index *index)
{
    const struct array *array = index->array;
    if (array->storage == STORAGE_CONTIGUOUS)
        return array->address == ADDRESS_NONE && array->size > 0;
    if (array->storage != STORAGE_TILED)
        return false;
    const struct found_tiles *tiles = &index->tiles;
    return (tiles->count > 0 ? tiles->items[tiles->count - 1].number + 1 : 0) < tile_limit(array);
}

static void fill_hole(struct search search, struct guess *guess)
{
    const struct array *array = search.array;
    const struct found_tile *before = search.before, *after = search.after;
    uint64_t end = draft_stored_end(search.terrain->draft),
             shaped = array->grid[0] * array->columns;
    uint64_t flushed_end = search.terrain->survivors->flushed_end;
    search.numbers.start = before != NULL ? before->number + 1 : 0;
    search.numbers.stop = search.request.open_ended ? tile_limit(array) : shaped;
    search.numbers.stop = after != NULL ? after->number : search.numbers.stop;
    if (search.numbers.start >= search.numbers.stop)
        return;
    search.space.start =
        before != NULL ? before->address + before->size : first_place(array, search.terrain);
    search.space.stop = after != NULL ? after->address : end;
    if (!search.request.broken && search.space.stop <= flushed_end)
        return; /* a sound index says that they were never written */
    if (search.request.sample && after == NULL && array_is_filtered(array))
        search.space.stop =
            MIN(end, MAX(search.space.start, flushed_end) + SAMPLE_SIZE + array->tile_size);
    if (search.space.start < search.space.stop)
        (array_is_filtered(array) ? search_filtered : search_plain)(&search);

    /* Between two listed tiles, too few or too many leave every place in doubt. */
    bool fills = !search.contradicted && search_next_number(&search) == search.numbers.stop;
    guess->partial |=
        search.contradicted || search_next_number(&search) < MIN(search.numbers.stop, shaped);
    vec_foreach (tile, &search.tiles) {
        guess->partial |= tile->state == TILE_BAD;
        if (tile->state != TILE_BAD && (fills || after == NULL))
            vec_push(&guess->tiles, *tile);
    }
    vec_free(&search.tiles);
}

struct found_tiles guess_strays(const struct index *index, const struct terrain *terrain)
{
    struct found_tiles tiles = {0};
    if (index->tiles.count == 0)
        tiles = index_find_strays(index, terrain->survivors, terrain->taken);
    bool claimed = false;
    vec_foreach (tile, &tiles)
        claimed |= ranges_touch(terrain->data, found_tile_space(tile));
    if (claimed)
        vec_free(&tiles);
    return tiles;
}

struct guess guess_tiles(const struct index *index, const struct terrain *terrain,
                         struct guess_request request)
{
    const struct array *array = index->array;
    struct guess guess = {0};
    if (request.broken)
        guess.tiles = guess_strays(index, terrain);
    if (guess.tiles.count > 0 || (array_is_filtered(array) && !streams_suit(array)))
        return guess;
    struct search search = {.index = index, .array = array, .terrain = terrain, .request = request};
    vec_foreach (tile, &index->tiles) {
        search.after = tile;
        fill_hole(search, &guess);
        search.before = tile;
    }
    search.after = NULL;
    fill_hole(search, &guess);
    return guess;
}

bool guess_doubts_tile(const struct array *array, const struct found_tile *tile,
                       const struct terrain *terrain, size_t rivals)
{
    struct stream listed, later;
    if (!array_is_filtered(array) || !streams_suit(array) || tile->mask != 0)
        return false;
    uint64_t rows = range_size(array_tile_rows(array, tile->number));
    if (!streams_find(terrain->streams, array, (struct range){tile->address, tile->address + 1},
                      &listed) ||
        listed.used_rows > rows)
        return true;
    if (listed.used_rows == array->tile[0])
        return false;
    struct range rest = {terrain->survivors->flushed_end,
                         terrain->survivors->flushed_end + SAMPLE_SIZE};
    size_t seen = 0;
    for (; seen < rivals * array->columns && streams_find(terrain->streams, array, rest, &later);
         seen++) {
        if (later.first_row == listed.first_row)
            return false;
        rest.start = later.space.stop;
    }
    return seen > 0;
}

uint64_t guess_contiguous(const struct array *array, const struct terrain *terrain)
{
    struct range tail = {terrain->survivors->flushed_end, draft_stored_end(terrain->draft)};
    /* A block of zeros is the metadata of something that was made later. */
    if (range_size(tail) > array->size || ranges_touch(terrain->taken, tail) ||
        zeros_fill(terrain->draft,
                   (struct range){tail.start, MIN(tail.stop, tail.start + ALLOCATION_BLOCK)}))
        return ADDRESS_NONE;
    return tail.start;
}
