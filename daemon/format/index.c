#include "daemon/format/index.h"

#include "daemon/format/index_kinds.h"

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
    /* Of two entries for a tile, the one that libhdf5 finds is the newer. If it finds neither,
     * nothing tells which is. */
    size_t kept = 0;
    for (size_t first = 0, stop = 0; first < index->tiles.count; first = stop) {
        bool agreed = true;
        for (; stop < index->tiles.count && tiles[stop].number == tiles[first].number; stop++)
            agreed &= tiles[stop].address == tiles[first].address;
        if (agreed || !tiles[first].salvaged)
            tiles[kept++] = tiles[first];
    }
    index->tiles.count = kept;
}

static void fill(struct index *index)
{
    static void (*const readers[])(struct index *) = {
        [INDEX_BTREE1] = btree1_read,
        [INDEX_SINGLE] = single_read,
        [INDEX_IMPLICIT] = implicit_read,
        [INDEX_FIXED_ARRAY] = fixed_array_read,
        [INDEX_EXTENSIBLE_ARRAY] = extensible_array_read,
        [INDEX_BTREE2] = btree2_read,
    };
    const struct array *array = index->array;
    if (array->storage == STORAGE_TILED && array->address != ADDRESS_NONE)
        readers[array->index](index);
    index_sort(index);
}

void index_read(struct draft *draft, const struct array *array, unsigned node_capacity,
                struct index *index)
{
    *index = (struct index){.draft = draft, .array = array, .node_capacity = node_capacity};
    fill(index);
}

void index_salvage(struct draft *draft, struct array *array, unsigned node_capacity,
                   const struct survivors *survivors, struct index *index)
{
    const struct index empty = {
        .draft = draft, .array = array, .node_capacity = node_capacity, .survivors = survivors};
    *index = empty;
    fill(index);
    if (index->listed_rows <= array->rows)
        return;
    array_assume_rows(array, index->listed_rows);
    index_free(index);
    *index = empty;
    fill(index);
}

struct found_tiles index_find_strays(const struct index *index, const struct survivors *survivors,
                                     const struct ranges *taken)
{
    struct index strays = {.draft = index->draft,
                           .array = index->array,
                           .node_capacity = index->node_capacity,
                           .survivors = survivors};
    if (index->array->index == INDEX_BTREE1)
        btree1_read_strays(&strays, taken);
    index_sort(&strays);
    vec_free(&strays.nodes);
    if (strays.outside_tiles > 0)
        vec_free(&strays.tiles);
    return strays.tiles;
}

struct ranges index_data_space(const struct index *index)
{
    const struct array *array = index->array;
    struct ranges space = {0};
    if (array->storage == STORAGE_CONTIGUOUS && array->address != ADDRESS_NONE)
        ranges_gather(&space, (struct range){array->address, array->address + array->size});
    vec_foreach (tile, &index->tiles)
        ranges_gather(&space, found_tile_space(tile));
    ranges_merge(&space);
    return space;
}

uint64_t index_growth(const struct index *index, uint64_t number)
{
    if (index->array->index == INDEX_BTREE1)
        return btree1_growth(index, number);
    if (index->array->index == INDEX_SINGLE || index->array->index == INDEX_IMPLICIT)
        return 0;
    if (number == 0 || index->array->index == INDEX_BTREE2)
        return 1;
    return arrays_growth(index, number);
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
