#include "rescue/survey_space.h"

#include "daemon/format/zeros.h"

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
                vec_push(&extents, found_tile_space(tile));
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

/* The space in which the tiles of more than one dataset lie. */
static struct ranges find_contested(const struct inventory *inventory)
{
    VEC(struct range) extents = {0};
    vec_foreach (dataset, &inventory->datasets) {
        struct ranges own = {0};
        vec_foreach (tile, &inspection_index(dataset->inspection)->tiles)
            if (tile->state != TILE_BAD && tile->state != TILE_STALE)
                ranges_gather(&own, found_tile_space(tile));
        ranges_merge(&own);
        vec_foreach (extent, &own)
            vec_push(&extents, *extent);
        vec_free(&own);
    }
    ranges_sort(extents.items, extents.count);
    struct ranges contested = {0};
    uint64_t reach = 0;
    vec_foreach (extent, &extents) {
        ranges_add(&contested, (struct range){extent->start, MIN(extent->stop, reach)});
        reach = MAX(reach, extent->stop);
    }
    vec_free(&extents);
    return contested;
}

struct space_map survey_space(struct draft *draft, const struct inventory *inventory,
                              const struct contents *contents, bool unclean)
{
    struct space_map map = {0};
    struct ranges shared = map_data(inventory, &map.data);
    struct wiped_space wiped = zeros_find_wiped(draft, &map.data);
    /* The datasets of a store may share tiles. */
    struct ranges contested =
        unclean && !inventory->was_store ? find_contested(inventory) : (struct ranges){0};
    map.known = ranges_copy(&map.data);
    ranges_add_all(&map.known, &inventory->headers);
    vec_foreach (dataset, &inventory->datasets) {
        inspection_discount(dataset->inspection, &wiped.over_data, &shared, unclean);
        inspection_doubt_nodes(dataset->inspection, &contested);
        ranges_add_all(&map.known, &inspection_index(dataset->inspection)->nodes);
    }
    ranges_add_all(&map.known, contents_heap_space(contents));
    map.wiped = wiped.all;
    vec_free(&wiped.over_data);
    vec_free(&shared);
    vec_free(&contested);
    return map;
}

void space_map_clear(struct space_map *map)
{
    vec_free(&map->data);
    vec_free(&map->known);
    vec_free(&map->wiped);
}
