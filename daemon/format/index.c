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
    if (array->storage == STORAGE_TILED && array->address != ADDRESS_NONE)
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
