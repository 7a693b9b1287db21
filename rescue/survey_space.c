#include "rescue/survey_space.h"

#include "daemon/format/zeros.h"
#include "rescue/report.h"

#include <inttypes.h>

/* Fills in `data`, and returns the addresses at which more than one tile starts. */
static struct ranges map_data(const struct inventory *inventory, struct ranges *data)
{
    VEC(struct range) extents = {0};
    vec_foreach (dataset, &inventory->datasets) {
        const struct index *index = inspection_index(dataset->inspection);
        const struct array *array = index->array;
        if (array->storage == STORAGE_CONTIGUOUS && array->address != ADDRESS_NONE)
            vec_push(&extents, (struct range){array->address, array->address + array->size});
        vec_foreach (tile, &index->tiles)
            if (tile->state != TILE_BAD)
                vec_push(&extents, (struct range){tile->address, tile->address + tile->size});
    }
    ranges_sort(extents.items, extents.count);
    struct ranges shared = {0};
    vec_foreach (extent, &extents) {
        if (extent > extents.items && extent[-1].start == extent->start)
            ranges_add(&shared, (struct range){extent->start, extent->start + 1});
        ranges_add(data, *extent);
    }
    vec_free(&extents);
    return shared;
}

/* The only dataset with a broken index, or NULL. Unlisted tiles of two could not be told apart. */
static const struct found_dataset *find_only_broken(const struct inventory *inventory)
{
    const struct found_dataset *broken = NULL;
    vec_foreach (dataset, &inventory->datasets) {
        if (inspection_index(dataset->inspection)->bad_nodes == 0)
            continue;
        if (broken != NULL)
            return NULL;
        broken = dataset;
    }
    return broken;
}

static void guess_places(const struct found_dataset *broken, const struct ranges *wiped,
                         bool accept, struct space_map *map, json_t *report)
{
    const struct index *index = inspection_index(broken->inspection);
    uint64_t unlisted = index->array->grid[0] * index->array->columns - index->tiles.count;
    uint64_t found = inspection_guess(broken->inspection,
                                      (struct no_tiles){&map->known, &map->data, wiped}, accept);
    map->can_guess = found > 0 && !accept;
    map->guess_fits = found == unlisted && array_can_grow(index->array);
    if (map->can_guess)
        report_add(report, "notes",
                   "%s: %" PRIu64
                   " tile%s that the index no longer lists may still lie in order. repair "
                   "--guess infers where.",
                   broken->path, found, report_plural(found));
    else if (found > 0)
        report_add(report, "notes",
                   "%s: the places of %" PRIu64
                   " tile%s were inferred from their order in the file. Check "
                   "those rows, which the attribute " MARK_INFERRED " lists.",
                   broken->path, found, report_plural(found));
    report_rows(report, "inferred_rows", broken->path,
                &inspection_census(broken->inspection)->inferred);
}

struct space_map survey_space(struct draft *draft, const struct inventory *inventory,
                              const struct contents *contents, bool unclean, bool guess,
                              json_t *report)
{
    struct space_map map = {0};
    struct ranges shared = map_data(inventory, &map.data);
    struct wiped_space wiped = zeros_find_wiped(draft, &map.data);
    map.known = ranges_copy(&map.data);
    ranges_add_all(&map.known, &inventory->headers);
    vec_foreach (dataset, &inventory->datasets) {
        inspection_discount(dataset->inspection, &wiped.over_data, &shared, unclean);
        ranges_add_all(&map.known, &inspection_index(dataset->inspection)->nodes);
    }
    ranges_add_all(&map.known, contents_heap_space(contents));
    const struct found_dataset *broken = find_only_broken(inventory);
    if (broken != NULL)
        guess_places(broken, &wiped.all, guess, &map, report);
    vec_free(&wiped.all);
    vec_free(&wiped.over_data);
    vec_free(&shared);
    return map;
}
