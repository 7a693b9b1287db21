#include "rescue/index.h"

#include "daemon/adopt/child.h"

struct fields index_load_node(struct index *index, uint64_t address, uint64_t size, bool checked)
{
    struct range space = {address, address + size};
    if (address >= ADDRESS_LIMIT || size > STRUCTURE_SIZE_LIMIT ||
        ranges_touch(&index->nodes, space))
        return (struct fields){.draft = index->draft, .bad = true};
    child_progress();
    ranges_add(&index->nodes, space);
    struct fields node = (checked ? fields_load_checked : fields_load)(index->draft, address, size);
    if (node.bad)
        draft_note_damage(index->draft, address, size);
    return node;
}

void index_position(const struct array *array, uint64_t number, uint64_t *position)
{
    for (unsigned axis = array->rank; axis-- > 0; number /= array->grid[axis])
        position[axis] = number % array->grid[axis];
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
            index->outside_tiles++;
            return;
        }
        tile.number = tile.number * array->grid[axis] + position[axis];
        if (array->plain_edges && (position[axis] + 1) * array->tile[axis] > array->shape[axis])
            tile.mask = UINT16_MAX;
    }
    vec_push(&index->tiles, tile);
}

struct found_tile index_take_entry(const struct index *index, struct fields *entry)
{
    struct found_tile tile = {.address = take_address(entry)};
    if (array_is_filtered(index->array)) {
        uint64_t size = take_number(entry, (unsigned)(entry->size - entry->at - 4));
        tile.size = size <= UINT32_MAX ? (uint32_t)size : 0;
        tile.mask = (uint16_t)take_number(entry, 4);
    }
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

static void single_read(struct index *index)
{
    const struct array *array = index->array;
    uint32_t size = array->size <= UINT32_MAX ? (uint32_t)array->size : 0;
    index_add_element(index, 0,
                      (struct found_tile){
                          .address = array->address, .size = size, .mask = (uint16_t)array->mask});
}

/* Every tile of the maximum shape lies in order, with no index at all. */
static void implicit_read(struct index *index)
{
    const struct array *array = index->array;
    uint64_t wanted = array->grid[0] * array->columns;
    for (uint64_t i = 0; index->tiles.count < wanted && index->cut_tiles == 0; i++)
        index_add_element(index, i,
                          (struct found_tile){.address = array->address + i * array->tile_size});
    index->outside_tiles = 0;
}

static int compare_tiles(const void *left, const void *right)
{
    const struct found_tile *a = left, *b = right;
    if (a->number != b->number)
        return a->number < b->number ? -1 : 1;
    return a->salvaged - b->salvaged;
}

void index_sort(struct index *index)
{
    struct found_tile *tiles = index->tiles.items;
    if (index->tiles.count == 0)
        return;
    qsort(tiles, index->tiles.count, sizeof *tiles, compare_tiles);
    /* Of two entries for a tile, the one that libhdf5 finds is the newer. */
    size_t kept = 1;
    for (size_t i = 1; i < index->tiles.count; i++)
        if (tiles[i].number != tiles[kept - 1].number)
            tiles[kept++] = tiles[i];
    index->tiles.count = kept;
}

void index_read(struct draft *draft, const struct array *array, unsigned node_capacity,
                struct index *index)
{
    static void (*const readers[])(struct index *) = {
        [INDEX_BTREE1] = btree1_read,
        [INDEX_SINGLE] = single_read,
        [INDEX_IMPLICIT] = implicit_read,
        [INDEX_FIXED_ARRAY] = fixed_array_read,
        [INDEX_EXTENSIBLE_ARRAY] = extensible_array_read,
        [INDEX_BTREE2] = btree2_read,
    };
    *index = (struct index){.draft = draft, .array = array, .node_capacity = node_capacity};
    if (array->address != ADDRESS_NONE)
        readers[array->index](index);
    index_sort(index);
}

void index_free(struct index *index)
{
    vec_free(&index->tiles);
    vec_free(&index->nodes);
}

void index_rebuild(const struct index *index)
{
    array_set_index(index->draft, index->array, btree1_write(index));
}
