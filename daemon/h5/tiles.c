#include "daemon/h5/tiles.h"

#include "daemon/format/index.h"
#include "daemon/h5/grid.h"

#include <inttypes.h>

/* As for tiles of our own: rows this large get tiles to themselves, and no tile is much larger. */
#define OWN_ROW_SIZE (64 * KIB)
#define LARGEST_CUT (4 * MIB)

/* An edge tile would take in the bytes that follow it, so prefer a step that leaves none. */
static uint64_t choose_step(uint64_t size, uint64_t most)
{
    for (uint64_t step = MIN(most, size); step > MIN(most, size) / 16; step--) {
        if (size % step == 0)
            return step;
    }
    return size == 0 ? 1 : divide_up(size, divide_up(size, most));
}

void tiles_cut_contiguous(struct h5_object *dataset)
{
    uint64_t size = dataset->element_size;
    bool cut = false;
    for (unsigned axis = dataset->rank; axis-- > 0;) {
        uint64_t target = axis == 0 ? OWN_ROW_SIZE : LARGEST_CUT;
        dataset->tile[axis] = cut ? 1 : choose_step(dataset->shape[axis], MAX(target / size, 1));
        cut = cut || dataset->tile[axis] < dataset->shape[axis];
        size *= dataset->tile[axis];
    }
}

static void add_tile(struct table *tiles, uint64_t number, struct range place, uint32_t mask)
{
    struct tile tile = {.address = place.start,
                        .size = (uint32_t)range_size(place),
                        .mask = (uint16_t)mask,
                        .flags = TILE_UNCHECKED};
    table_set(tiles, number, &tile);
}

static int list_contiguous(const struct draft *draft, const struct h5_object *dataset,
                           uint64_t grid, struct table *tiles, struct error *err)
{
    for (uint64_t number = 0; dataset->data_address != 0 && number < grid; number++) {
        hsize_t origin[RANK_LIMIT];
        grid_origin(dataset->rank, dataset->shape, dataset->tile, number, origin);
        uint64_t offset = 0;
        uint64_t size = dataset->element_size;
        for (unsigned axis = 0; axis < dataset->rank; axis++) {
            offset = offset * dataset->shape[axis] + origin[axis];
            size *= dataset->tile[axis];
        }
        uint64_t address = dataset->data_address + offset * dataset->element_size;
        if (address >= draft_end(draft))
            return error_set(err, ERROR_CORRUPT, "its data goes on past the end of the file");
        add_tile(tiles, number, (struct range){address, address + size}, 0);
        draft_progress(draft);
    }
    return 0;
}

struct tile_sum {
    uint64_t count, bytes;
};

/* libhdf5 sums up an index in one pass. To say where each tile lies, 1.10 needs a pass for each. */
static int sum_by_library(struct h5_reader *reader, const struct h5_object *dataset,
                          struct tile_sum *sum, struct error *err)
{
    LIBRARY_SCOPE;
    SCOPED_ID id = h5_reader_object(reader, dataset->path);
    SCOPED_ID space = H5Dget_space(id);
    hsize_t count = 0;
    if (H5Dget_num_chunks(id, space, &count) < 0)
        return library_fail(err, ERROR_CORRUPT);
    *sum = (struct tile_sum){count, H5Dget_storage_size(id)};
    return 0;
}

/* Adds the tiles that libhdf5 would find: it follows no stray node, and stops at the end that the
 * superblock gives. */
static struct tile_sum add_indexed(struct h5_reader *reader, const struct array *array,
                                   struct table *tiles)
{
    const struct superblock *superblock = h5_reader_superblock(reader);
    uint32_t all_filters = (1U << MIN(json_array_size(array->filters), FILTER_LIMIT)) - 1;
    struct tile_sum sum = {0};
    struct index index;
    index_read(h5_reader_draft(reader), array, superblock->node_capacity, &index);
    vec_foreach (tile, &index.tiles) {
        struct range place = {tile->address, tile->address + tile->size};
        if (!tile->salvaged && place.stop <= superblock->end) {
            add_tile(tiles, tile->number, place, tile->mask & all_filters);
            sum = (struct tile_sum){sum.count + 1, sum.bytes + tile->size};
        }
    }
    index_free(&index);
    return sum;
}

static int list_chunked(struct h5_reader *reader, const struct h5_object *dataset,
                        struct table *tiles, struct error *err)
{
    struct tile_sum expected = {0}, found = {0};
    if (sum_by_library(reader, dataset, &expected, err) != 0)
        return -1;

    struct shape shape = {.rank = dataset->rank};
    memcpy(shape.sizes, dataset->shape, sizeof shape.sizes);
    memcpy(shape.limits, dataset->max_shape, sizeof shape.limits);
    struct object header;
    struct array array;
    object_read(h5_reader_draft(reader), dataset->address, &header);
    if (array_read_layout(header, &shape, dataset->filters, &array) == ARRAY_READ &&
        array.storage == STORAGE_TILED)
        found = add_indexed(reader, &array, tiles);
    array_free(&array);
    if (found.count != expected.count)
        return error_set(err, ERROR_CORRUPT,
                         "its index lists %" PRIu64 " tiles, but %" PRIu64 " can be found",
                         expected.count, found.count);
    if (found.bytes != expected.bytes)
        return error_set(err, ERROR_CORRUPT, "its index gives a tile the wrong size");
    return 0;
}

int h5_reader_tiles(struct h5_reader *reader, const struct h5_object *dataset, struct table *tiles,
                    struct error *err)
{
    uint64_t grid = dataset->rank > 0;
    for (unsigned axis = 0; axis < dataset->rank; axis++) {
        uint64_t across = divide_up(dataset->shape[axis], dataset->tile[axis]);
        if (__builtin_mul_overflow(grid, across, &grid) || grid > TILE_COUNT_LIMIT)
            return error_set(err, ERROR_LIMIT, "its shape is over the limit of 2^32 tiles");
    }
    if (dataset->kind == H5_CONTIGUOUS)
        return list_contiguous(h5_reader_draft(reader), dataset, grid, tiles, err);
    return list_chunked(reader, dataset, tiles, err);
}
