#include "rescue/inspection.h"

#include "rescue/blanks.h"

#include <assert.h>

struct inspection {
    struct contents *contents;
    struct array array;
    struct index index;
    struct row_census census;
    bool counted;
};

struct inspection *inspection_new(struct draft *draft, unsigned node_capacity,
                                  struct contents *contents, struct array array)
{
    struct inspection *inspection =
        memory_copy(&(struct inspection){.contents = contents, .array = array}, sizeof *inspection);
    index_read(draft, &inspection->array, node_capacity, &inspection->index);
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

uint64_t inspection_guess(struct inspection *inspection, struct no_tiles space, bool accept)
{
    assert(!inspection->counted);
    return guess_tiles(&inspection->index, space, accept ? &inspection->census.inferred : NULL);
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
