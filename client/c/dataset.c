#include "client/c/dataset.h"

#include "base/text.h"

#include <inttypes.h>

#define TILE_BYTES_LIMIT (4 * GIB) /* HDF5's own */

void dataset_free(h5writer_dataset *dataset)
{
    json_decref(dataset->description);
    vec_free(&dataset->fill);
    free(dataset);
}

/* False unless it is from 1 up, and `*product` can be multiplied by it. */
static bool parse_extent(const json_t *extents, size_t axis, uint64_t *extent, uint64_t *product)
{
    json_int_t value = json_integer_value(json_array_get(extents, axis));
    *extent = (uint64_t)value;
    return value > 0 && !__builtin_mul_overflow(*product, *extent, product);
}

static bool parse_geometry(h5writer_dataset *dataset, const json_t *shape, const json_t *tile)
{
    dataset->rank = json_array_size(shape);
    dataset->row_size = dataset->tile_row_size = dataset->fill.count;
    dataset->columns = 1;
    if (dataset->rank == 0 || dataset->rank > DATASET_RANK_LIMIT || dataset->fill.count == 0)
        return false;
    for (size_t i = 1; i < dataset->rank; i++) {
        if (!parse_extent(shape, i, &dataset->shape[i], &dataset->row_size) ||
            !parse_extent(tile, i, &dataset->tile[i], &dataset->tile_row_size))
            return false;
        dataset->columns *= divide_up(dataset->shape[i], dataset->tile[i]);
    }
    uint64_t tile_size = dataset->tile_row_size;
    return parse_extent(tile, 0, &dataset->tile[0], &tile_size) && tile_size <= TILE_BYTES_LIMIT;
}

static int parse_description(h5writer_dataset *dataset, json_t *description, struct error *err)
{
    const json_t *rows = json_object_get(description, "rows");
    const char *layout = json_string_value(rows);
    dataset->description = json_incref(description);
    dataset->name = json_string_value(json_object_get(description, "name"));
    dataset->id = (uint32_t)json_integer_value(json_object_get(description, "id"));
    dataset->shared = json_is_true(json_object_get(description, "shared"));
    dataset->chunk_rows =
        layout != NULL ? H5WRITER_RAGGED : (uint64_t)MAX(json_integer_value(rows), 1);
    if (dataset->name != NULL && layout != NULL && strcmp(layout, "ragged") != 0)
        return error_set(err, ERROR_MISMATCH, "'%s' is a whole array, which has no chunks",
                         dataset->name);
    if (dataset->name == NULL ||
        !text_parse_base64(json_object_get(description, "fill"), &dataset->fill) ||
        !parse_geometry(dataset, json_object_get(description, "shape"),
                        json_object_get(description, "tile")))
        return error_set(err, ERROR_PROTOCOL, "the daemon sent a malformed description");
    return 0;
}

h5writer_dataset *dataset_from_description(json_t *description, struct error *err)
{
    h5writer_dataset *dataset = memory_zeroed(sizeof *dataset);
    if (parse_description(dataset, description, err) == 0)
        return dataset;
    dataset_free(dataset);
    return NULL;
}

int dataset_check_owner(const h5writer_dataset *dataset, const h5writer *store, struct error *err)
{
    if (dataset == NULL || dataset->store != store)
        return error_set(err, ERROR_USAGE, "the dataset is NULL, or came from another handle");
    return 0;
}

int dataset_count_rows(const h5writer_dataset *dataset, uint64_t size, uint64_t *rows,
                       struct error *err)
{
    bool ragged = dataset->chunk_rows == H5WRITER_RAGGED;
    *rows = size / dataset->row_size;
    if (*rows * dataset->row_size == size &&
        (ragged || (*rows > 0 && *rows <= dataset->chunk_rows)))
        return 0;
    error_format(err, ERROR_MISMATCH, "'%s' got %" PRIu64 " bytes, but its rows have %" PRIu64,
                 dataset->name, size, dataset->row_size);
    return ragged ? -1 : error_advise(err, "A chunk has %" PRIu64 " of them", dataset->chunk_rows);
}

uint64_t h5writer_row_size(const h5writer_dataset *dataset)
{
    return dataset->row_size;
}

uint64_t h5writer_chunk_rows(const h5writer_dataset *dataset)
{
    return dataset->chunk_rows;
}
