#include "daemon/format/index_entries.h"

struct fields index_load_node(struct index *index, uint64_t address, uint64_t size, bool checked)
{
    struct range space = {address, address + size};
    if (address >= ADDRESS_LIMIT || size > STRUCTURE_SIZE_LIMIT ||
        ranges_touch(&index->nodes, space))
        return (struct fields){.draft = index->draft, .bad = true};
    draft_progress(index->draft);
    ranges_add(&index->nodes, space);
    struct fields node = (checked ? fields_load_checked : fields_load)(index->draft, address, size);
    if (node.bad)
        draft_note_damage(index->draft, address, size);
    return node;
}

/* Older tiles beyond the shape were cut off on purpose, and their space may have been reused. */
static void note_outside(struct index *index, uint64_t band, uint64_t address)
{
    const struct array *array = index->array;
    uint64_t limit = array_row_limit(array);
    index->outside_tiles++;
    if (index->survivors != NULL && address >= index->survivors->flushed_end &&
        band < divide_up(limit, array->tile[0]))
        index->listed_rows = MAX(index->listed_rows, MIN((band + 1) * array->tile[0], limit));
}

void index_add(struct index *index, const uint64_t *position, struct found_tile tile)
{
    const struct array *array = index->array;
    if (!array_is_filtered(array))
        tile.size = (uint32_t)array->tile_size;
    if (tile.size == 0 || tile.address == 0 ||
        !draft_holds(index->draft, tile.address, tile.size)) {
        index->cut_tiles++;
        return;
    }
    tile.number = 0;
    for (unsigned axis = 0; axis < array->rank; axis++) {
        if (position[axis] >= array->grid[axis]) {
            note_outside(index, position[0], tile.address);
            return;
        }
        tile.number = tile.number * array->grid[axis] + position[axis];
        if (array->plain_edges && (position[axis] + 1) * array->tile[axis] > array->shape[axis])
            tile.mask = UINT16_MAX;
    }
    vec_push(&index->tiles, tile);
}

struct found_tile index_take_entry(struct index *index, struct fields *entry)
{
    struct found_tile tile = {.address = take_address(entry)};
    if (array_is_filtered(index->array)) {
        uint64_t size = take_number(entry, (unsigned)(entry->size - entry->at - 4));
        tile.size = size <= UINT32_MAX ? (uint32_t)size : 0;
        tile.mask = (uint16_t)take_number(entry, 4);
    }
    index->odd_tiles += entry->at < entry->size;
    return tile;
}

/* The unlimited axis, or else axis 0, varies slowest in an array of tiles. */
static unsigned slowest_axis(const struct array *array)
{
    for (unsigned axis = 0; axis < array->rank; axis++)
        if (array->max_shape[axis] == SHAPE_UNLIMITED)
            return axis;
    return 0;
}

void index_add_element(struct index *index, uint64_t element, struct found_tile tile)
{
    const struct array *array = index->array;
    if (tile.address == ADDRESS_NONE)
        return;
    uint64_t position[RANK_LIMIT] = {0};
    unsigned slowest = slowest_axis(array);
    for (unsigned axis = array->rank; axis-- > 0;) {
        if (axis == slowest)
            continue;
        uint64_t count = MAX(1, divide_up(array->max_shape[axis], array->tile[axis]));
        position[axis] = element % count;
        element /= count;
    }
    position[slowest] = element;
    index_add(index, position, tile);
}
