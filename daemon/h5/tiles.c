/* Where the tiles of a file's dataset lie. */
#include "daemon/h5/reader_private.h"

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

static int list_contiguous(struct h5_reader *reader, const struct h5_object *dataset, uint64_t grid,
                           struct table *tiles, struct error *err)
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
        if (address >= reader->source.length)
            return error_set(err, ERROR_CORRUPT, "its data goes on past the end of the file");
        add_tile(tiles, number, (struct range){address, address + size}, 0);
        reader_progress(reader);
    }
    return 0;
}

/* H5Dget_chunk_info walks the whole index on every call, and 1.10 lacks H5Dchunk_iter. Reading a
 * tile makes one lookup, and the driver sees its address. */
static bool spy_on_tile(struct h5_reader *reader, hid_t dataset, const hsize_t *origin,
                        uint32_t *mask)
{
    reader->spied = (struct range){0, 0};
#if H5_VERSION_GE(2, 0, 0)
    size_t room = SIZE_MAX;
    herr_t status = H5Dread_chunk2(dataset, H5P_DEFAULT, origin, mask, &reader->spied, &room);
#else
    herr_t status = H5Dread_chunk(dataset, H5P_DEFAULT, origin, mask, &reader->spied);
#endif
    return status >= 0 && reader->spied.start != 0 && range_size(reader->spied) <= UINT32_MAX;
}

static int list_chunked(struct h5_reader *reader, const struct h5_object *dataset, uint64_t grid,
                        struct table *tiles, struct error *err)
{
    SCOPED_ID id = H5Dopen2(reader->file, dataset->path, H5P_DEFAULT);
    if (id < 0)
        return library_fail(err, ERROR_CORRUPT);
    SCOPED_ID space = H5Dget_space(id);
    hsize_t indexed = 0;
    /* A lookup fails alike for an absent tile and a damaged index. The count tells them apart. */
    bool counted = H5Dget_num_chunks(id, space, &indexed) >= 0;
    if (!counted)
        library_explain(err, ERROR_CORRUPT);
    uint64_t found = 0;
    for (uint64_t number = 0; number < grid && (!counted || found < indexed); number++) {
        hsize_t origin[RANK_LIMIT];
        uint32_t mask = 0;
        grid_origin(dataset->rank, dataset->shape, dataset->tile, number, origin);
        if (spy_on_tile(reader, id, origin, &mask)) {
            add_tile(tiles, number, reader->spied,
                     mask & ((1U << MIN(json_array_size(dataset->filters), FILTER_LIMIT)) - 1));
            found++;
        }
        /* A damaged shape must not keep us looking for hours. */
        if (number - found < 1000 * (MAX(found, indexed) + 10000))
            reader_progress(reader);
    }
    if (counted && found != indexed)
        return error_set(err, ERROR_CORRUPT,
                         "its index lists %" PRIu64 " tiles, but %" PRIu64 " can be found",
                         (uint64_t)indexed, found);
    return counted ? 0 : -1;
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
        return list_contiguous(reader, dataset, grid, tiles, err);
    library_enter();
    int result = list_chunked(reader, dataset, grid, tiles, err);
    library_leave();
    return result;
}
