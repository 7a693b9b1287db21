#include "client/c/place.h"

#include "base/short_text.h"

#include <assert.h>

enum {
    ENTRY_START,
    ENTRY_ROWS,
    ENTRY_DIGEST,
    ENTRY_TILES
};
enum {
    TILE_NUMBER,
    TILE_SIZE,
    TILE_MASK,
    TILE_HASH
};

#define MASK_BITS 32

static bool is_count(const json_t *list, size_t index)
{
    const json_t *value = json_array_get(list, index);
    return json_is_integer(value) && json_integer_value(value) >= 0;
}

static uint64_t count_at(const json_t *list, size_t index)
{
    return (uint64_t)json_integer_value(json_array_get(list, index));
}

static bool is_hash(const json_t *list, size_t index)
{
    const json_t *value = json_array_get(list, index);
    return json_is_null(value) || text_parse_hex(json_string_value(value), &(uint64_t){0});
}

static bool skipped_every_filter(const h5writer_dataset *dataset, uint64_t mask)
{
    size_t filters = json_array_size(json_object_get(dataset->description, "filters"));
    uint64_t all = (UINT64_C(1) << MIN(filters, MASK_BITS)) - 1;
    return (mask & all) == all;
}

/* A committed chunk has every one of its tiles, in order. */
static bool parse_tiles(struct place *place, const json_t *tiles)
{
    const h5writer_dataset *dataset = place->dataset;
    uint64_t first_band = place->start / dataset->tile[0];
    place->block_count = json_array_size(tiles);
    for (size_t i = 0; i < place->block_count; i++) {
        const json_t *tile = json_array_get(tiles, i);
        uint64_t number = count_at(tile, TILE_NUMBER);
        if (!is_count(tile, TILE_NUMBER) || !is_count(tile, TILE_MASK) ||
            !is_hash(tile, TILE_HASH) || number % dataset->columns != i % dataset->columns ||
            number / dataset->columns != first_band + i / dataset->columns)
            return false;
        if (!skipped_every_filter(dataset, count_at(tile, TILE_MASK)))
            place->filtered = true;
        else if (count_at(tile, TILE_SIZE) != dataset->tile[0] * dataset->tile_row_size)
            return false;
    }
    return place->start % dataset->tile[0] == 0 &&
           place->block_count == divide_up(place->rows, dataset->tile[0]) * dataset->columns;
}

static bool parse_columns(struct place *place)
{
    place->block_count = place->rows > 0 ? place->dataset->columns : 0;
    return is_hash(place->entry, ENTRY_DIGEST) &&
           place->start + place->rows <= INT64_MAX / place->dataset->tile_row_size;
}

int place_parse(const h5writer_dataset *dataset, const json_t *entry, struct place *place,
                struct error *err)
{
    *place = (struct place){.dataset = dataset,
                            .entry = entry,
                            .start = count_at(entry, ENTRY_START),
                            .rows = count_at(entry, ENTRY_ROWS)};
    if (is_count(entry, ENTRY_START) && is_count(entry, ENTRY_ROWS) &&
        place->rows <= dataset->chunk_rows &&
        !__builtin_mul_overflow(place->rows, dataset->row_size, &place->size) &&
        (dataset->shared ? parse_columns(place)
                         : parse_tiles(place, json_array_get(entry, ENTRY_TILES))))
        return 0;
    return error_set(err, ERROR_PROTOCOL, "the daemon sent a malformed place for a chunk of '%s'",
                     dataset->name);
}

struct block place_block(const struct place *place, uint64_t index)
{
    const h5writer_dataset *dataset = place->dataset;
    assert(index < place->block_count && !place->filtered);
    if (dataset->shared) {
        bool last = index + 1 == place->block_count;
        const char *digest = json_string_value(json_array_get(place->entry, ENTRY_DIGEST));
        return (struct block){.number = index,
                              .offset = place->start * dataset->tile_row_size,
                              .size = place->rows * dataset->tile_row_size,
                              .hash = last ? digest : NULL};
    }
    const json_t *tile = json_array_get(json_array_get(place->entry, ENTRY_TILES), index);
    uint64_t number = count_at(tile, TILE_NUMBER);
    return (struct block){.number = number,
                          .size = count_at(tile, TILE_SIZE),
                          .first_row = number / dataset->columns * dataset->tile[0] - place->start,
                          .hash = json_string_value(json_array_get(tile, TILE_HASH))};
}

/* A block within its part. Past `axis` both have the same extents, so the block is a series of
 * lines along that axis, each of which is contiguous in the part too. */
struct box {
    size_t axis;
    uint64_t step_size; /* bytes of one index of that axis */
    uint64_t bounds[DATASET_RANK_LIMIT];
    uint64_t origin[DATASET_RANK_LIMIT];
    uint64_t extent[DATASET_RANK_LIMIT];
};

static struct box box_of(const struct place *place, const struct block *block)
{
    const h5writer_dataset *dataset = place->dataset;
    struct box box = {.step_size = dataset->fill.count,
                      .bounds = {place->rows},
                      .origin = {block->first_row},
                      .extent = {block->size / dataset->tile_row_size}};
    uint64_t column = block->number % dataset->columns;
    for (size_t axis = dataset->rank - 1; axis > 0; axis--) {
        uint64_t across = divide_up(dataset->shape[axis], dataset->tile[axis]);
        box.bounds[axis] = dataset->shape[axis];
        box.extent[axis] = dataset->tile[axis];
        box.origin[axis] = column % across * dataset->tile[axis];
        column /= across;
        if (box.axis == 0 && box.extent[axis] != box.bounds[axis])
            box.axis = axis;
        if (box.axis == 0)
            box.step_size *= box.bounds[axis];
    }
    return box;
}

/* Gives the offset in the part at which a line begins. False if it is all padding. */
static bool find_line(const struct box *box, uint64_t line, uint64_t *offset)
{
    uint64_t stride = box->step_size;
    *offset = box->origin[box->axis] * stride;
    for (size_t axis = box->axis; axis-- > 0;) {
        uint64_t index = box->origin[axis] + line % box->extent[axis];
        if (index >= box->bounds[axis])
            return false;
        stride *= box->bounds[axis + 1];
        *offset += index * stride;
        line /= box->extent[axis];
    }
    return true;
}

void place_scatter(const struct place *place, const struct block *block, uint64_t at,
                   const char *bytes, size_t size, char *part)
{
    assert(at + size <= block->size);
    struct box box = box_of(place, block);
    uint64_t line_size = box.extent[box.axis] * box.step_size;
    uint64_t inside =
        MIN(box.extent[box.axis], box.bounds[box.axis] - box.origin[box.axis]) * box.step_size;
    while (size > 0) {
        uint64_t within = at % line_size;
        size_t length = MIN(size, line_size - within);
        uint64_t offset = 0;
        if (within < inside && find_line(&box, at / line_size, &offset)) {
            assert(offset + inside <= place->size);
            memcpy(part + offset + within, bytes, MIN(length, inside - within));
        }
        at += length;
        bytes += length;
        size -= length;
    }
}
