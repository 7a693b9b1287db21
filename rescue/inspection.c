#include "rescue/inspection.h"

#include "daemon/format/zeros.h"
#include "rescue/blanks.h"

#include <assert.h>

struct inspection {
    struct contents *contents;
    struct array array;
    struct index index;
    struct row_census census;
    bool doubted, counted;
};

struct inspection *inspection_new(struct draft *draft, unsigned node_capacity,
                                  const struct survivors *survivors, struct contents *contents,
                                  struct array array)
{
    struct inspection *inspection =
        memory_copy(&(struct inspection){.contents = contents, .array = array}, sizeof *inspection);
    index_salvage(draft, &inspection->array, node_capacity, survivors, &inspection->index);
    contents_check(contents, &inspection->index, &inspection->census.suspect);
    return inspection;
}

void inspection_discount(struct inspection *inspection, const struct ranges *wiped,
                         const struct ranges *shared, bool unclean)
{
    assert(!inspection->counted);
    struct index *index = &inspection->index;
    struct row_census *census = &inspection->census;
    blanks_find_wiped(inspection->contents, index, wiped, &census->suspect);
    size_t kept = 0;
    vec_foreach (tile, &index->tiles) {
        if (tile->state == TILE_BAD ||
            (tile->state == TILE_STALE && ranges_contain(shared, tile->address))) {
            ranges_add(&census->dropped, array_tile_rows(index->array, tile->number));
            census->undecodable++;
        } else {
            census->salvaged += tile->salvaged;
            index->tiles.items[kept++] = *tile;
        }
    }
    index->tiles.count = kept;
    if (unclean)
        blanks_find_unwritten(index, &census->suspect.blank);
}

void inspection_doubt_nodes(struct inspection *inspection, const struct ranges *contested)
{
    struct found_tiles *tiles = &inspection->index.tiles;
    size_t reach = inspection->index.node_capacity, done = 0;
    for (size_t i = 0; i < tiles->count && contested->count > 0; i++) {
        const struct found_tile *tile = &tiles->items[i];
        if (!ranges_touch(contested, found_tile_space(tile)))
            continue;
        for (done = MAX(done, i - MIN(i, reach)); done < MIN(i + reach, tiles->count); done++)
            tiles->items[done].state = TILE_STALE;
    }
}

void inspection_infer_tiles(struct inspection *inspection, const struct found_tiles *tiles)
{
    assert(!inspection->counted);
    struct array *array = &inspection->array;
    struct index *index = &inspection->index;
    struct row_census *census = &inspection->census;
    struct ranges numbers = {0}, rows = {0};
    uint64_t old_rows = array->rows;
    vec_foreach (tile, tiles) {
        uint64_t band = tile->number / array->columns, limit = array_row_limit(array);
        if (band >= divide_up(limit, array->tile[0]))
            continue;
        array_assume_rows(array, MAX(array->rows, MIN((band + 1) * array->tile[0], limit)));
        ranges_gather(&numbers, (struct range){tile->number, tile->number + 1});
        ranges_gather(&rows, array_tile_rows(array, tile->number));
    }
    ranges_merge(&numbers);
    ranges_merge(&rows);
    size_t kept = 0;
    vec_foreach (tile, &index->tiles)
        if (!ranges_contain(&numbers, tile->number))
            index->tiles.items[kept++] = *tile;
    index->tiles.count = kept;
    vec_foreach (tile, tiles)
        if (ranges_contain(&numbers, tile->number))
            vec_push(&index->tiles, *tile);
    index_sort(index);
    census->placed |= rows.count > 0;
    ranges_add_all(&census->inferred, &rows);
    ranges_add(&census->inferred, (struct range){old_rows, array->rows});
    ranges_remove_all(&census->dropped, &rows);
    if (array_is_filtered(array))
        ranges_remove_all(&census->suspect.blank, &rows);
    vec_free(&numbers);
    vec_free(&rows);
}

/* The rows after the last one that holds anything were never written, for all that can be told. */
void inspection_infer_place(struct inspection *inspection, uint64_t address)
{
    struct array *array = &inspection->array;
    struct draft *draft = inspection->index.draft;
    struct row_census *census = &inspection->census;
    assert(!inspection->counted && array->storage == STORAGE_CONTIGUOUS);
    array->address = address;
    census->placed = true;
    uint64_t rows = array_rows_on_disk(draft, array), row_size = array_row_size(array);
    assert(row_size > 0);
    ranges_add(&census->inferred, (struct range){0, rows});
    uint64_t zeros =
        zeros_trailing_start(draft, (struct range){address, address + rows * row_size}, UINT64_MAX);
    if (address + array->size >= draft_stored_end(draft))
        ranges_add(&census->suspect.blank,
                   (struct range){divide_up(zeros - address, row_size), rows});
}

void inspection_doubt(struct inspection *inspection)
{
    inspection->doubted = true;
}

void inspection_doubt_tile(struct inspection *inspection, size_t position, bool drop)
{
    struct index *index = &inspection->index;
    index->tiles.items[position].state = TILE_STALE;
    if (!drop)
        return;
    vec_erase(&index->tiles, position, 1);
    inspection->census.placed = true;
}

/* Nothing says how many rows of its last tiles a dataset had gained, but the others are blank. */
static void trim_growth(struct inspection *inspection)
{
    struct array *array = &inspection->array;
    struct index *index = &inspection->index;
    struct suspect_rows *suspect = &inspection->census.suspect;
    contents_check_edges(inspection->contents, index, suspect);
    uint64_t rows = 0;
    if (index->tiles.count > 0)
        rows = array_tile_rows(array, index->tiles.items[index->tiles.count - 1].number).stop;
    if (rows > 0 && ranges_contain(&suspect->blank, rows - 1))
        rows = suspect->blank.items[ranges_seek(&suspect->blank, rows - 1)].start;
    array_assume_rows(array, MAX(rows, array->header_rows));
    while (index->tiles.count > 0 &&
           index->tiles.items[index->tiles.count - 1].number >= array->grid[0] * array->columns)
        index->tiles.count--;
    struct ranges *sets[] = {&inspection->census.dropped,
                             &inspection->census.inferred,
                             &suspect->blank,
                             &suspect->wiped,
                             &suspect->bad_values,
                             &suspect->unread};
    for (size_t i = 0; i < COUNT_OF(sets); i++)
        ranges_remove(sets[i], (struct range){array->rows, UINT64_MAX});
}

/* Returns the rows that have all of their tiles. */
static struct ranges count_tiles(const struct index *index, struct row_census *census)
{
    struct ranges *const sets[] = {[TILE_UNREAD] = &census->suspect.unread,
                                   [TILE_UNREADABLE] = &census->suspect.unreadable,
                                   [TILE_STALE] = &census->stale,
                                   [TILE_BAD] = NULL};
    struct ranges whole = {0};
    uint64_t band = UINT64_MAX, columns = 0, whole_bands = 0;
    vec_foreach (tile, &index->tiles) {
        struct range rows = array_tile_rows(index->array, tile->number);
        columns = rows.start == band ? columns + 1 : 1;
        band = rows.start;
        census->stored_rows = rows.stop;
        if (columns == index->array->columns) {
            ranges_add(&whole, rows);
            whole_bands++;
        }
        if (sets[tile->state] != NULL)
            ranges_add(sets[tile->state], rows);
    }
    census->sparse = index->tiles.count > whole_bands * index->array->columns;
    return whole;
}

static bool is_broken(const struct index *index, const struct row_census *census)
{
    const struct array *array = index->array;
    if (array->storage == STORAGE_CONTIGUOUS)
        return array->address != ADDRESS_NONE &&
               !draft_holds(index->draft, array->address, array->size);
    return index->bad_nodes > 0 || index->cut_tiles > 0 || census->salvaged > 0;
}

void inspection_count_rows(struct inspection *inspection)
{
    assert(!inspection->counted);
    inspection->counted = true;
    const struct array *array = &inspection->array;
    struct row_census *census = &inspection->census;
    struct ranges whole = {0};
    if (array->storage == STORAGE_TILED && (census->placed || array->rows > array->header_rows))
        trim_growth(inspection);
    if (array->storage == STORAGE_TILED && array->columns > 0) {
        whole = count_tiles(&inspection->index, census);
    } else {
        census->stored_rows = array->storage == STORAGE_CONTIGUOUS
                                  ? array_rows_on_disk(inspection->index.draft, array)
                                  : array->rows;
        ranges_add(&whole, (struct range){0, census->stored_rows});
    }
    if (array->storage == STORAGE_ELSEWHERE || !array->type_known)
        ranges_add_all(&census->suspect.unread, &whole);
    census->absent = ranges_gaps(&whole, (struct range){0, array->rows});
    census->broken = is_broken(&inspection->index, census);
    if (inspection->doubted)
        ranges_add_all(&census->inferred, &whole);
    ranges_remove_all(&census->inferred, &census->absent);
    ranges_remove_all(&census->inferred, &census->suspect.blank);
    vec_free(&whole);
}

void inspection_free(struct inspection *inspection)
{
    struct row_census *census = &inspection->census;
    struct suspect_rows *suspect = &census->suspect;
    struct ranges *sets[] = {&census->absent,      &census->dropped,     &census->stale,
                             &census->inferred,    &suspect->blank,      &suspect->wiped,
                             &suspect->bad_values, &suspect->unreadable, &suspect->unread};
    for (size_t i = 0; i < COUNT_OF(sets); i++)
        vec_free(sets[i]);
    index_free(&inspection->index);
    array_free(&inspection->array);
    free(inspection);
}

const struct index *inspection_index(const struct inspection *inspection)
{
    return &inspection->index;
}

const struct row_census *inspection_census(const struct inspection *inspection)
{
    return &inspection->census;
}
