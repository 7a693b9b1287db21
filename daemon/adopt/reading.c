/* Looks into the array data of a file that is being adopted. */
#include "daemon/adopt/adoption.h"

#include "daemon/h5/codec.h"

/* How much of a row has to be blank for it to look so. */
#define SAMPLED_ROW_SIZE (4 * MIB)

static int decode_tile(struct adoption *adoption, struct member *member, const struct tile *tile,
                       struct error *err)
{
    const struct schema *schema = member->schema;
    void *stored = memory_resize(NULL, tile->size);
    member->decoded.bytes = memory_resize(member->decoded.bytes, schema->tile_size);
    int result = h5_reader_bytes(adoption->reader, stored, tile->size, tile->address, err);
    if (result == 0)
        result = codec_decode(schema, tile->mask, stored, tile->size, member->decoded.bytes, err);
    free(stored);
    return result;
}

int member_read(struct adoption *adoption, struct member *member, struct place place,
                const char **bytes, struct error *err)
{
    const struct schema *schema = member->schema;
    uint64_t number = place.row / schema->tile[0] * schema->columns + place.column;
    uint64_t offset = place.row % schema->tile[0] * schema->row_size + place.bytes.start;
    const struct tile *tile = table_get(&member->tiles, number);
    int result = 0;
    bool large = schema->row_size > BLOCK || schema->tile_size > SAMPLED_ROW_SIZE;
    if (tile == NULL || (tile->mask == schema_plain_mask(schema) && large)) {
        size_t size = range_size(place.bytes);
        void *part = member->decoded.bytes = memory_resize(member->decoded.bytes, size);
        member->decoded.number = UINT64_MAX;
        schema_fill(schema, part, size);
        if (tile != NULL)
            result = h5_reader_bytes(adoption->reader, part, size, tile->address + offset, err);
        offset = 0;
    } else if (member->decoded.bytes == NULL || member->decoded.number != number) {
        result = decode_tile(adoption, member, tile, err);
        member->decoded.number = result == 0 ? number : UINT64_MAX;
    }
    *bytes = (char *)member->decoded.bytes + offset;
    return result == 0 ? 0 : error_wrap(err, "/%s", schema->name);
}

/* NULL if they cannot be read. */
static const char *try_read(struct adoption *adoption, struct member *member, struct place place)
{
    struct error ignored = {0};
    const char *bytes = NULL;
    int result = member_read(adoption, member, place, &bytes, &ignored);
    error_clear(&ignored);
    return result == 0 ? bytes : NULL;
}

/* Where the last element within the shape lies in a row of a column's tiles. */
static uint64_t last_element(const struct schema *schema, uint64_t column)
{
    uint64_t offset = 0;
    uint64_t stride = schema->element_size;
    for (unsigned axis = schema->rank; axis-- > 1;) {
        uint64_t across = divide_up(schema->shape[axis], schema->tile[axis]);
        uint64_t origin = column % across * schema->tile[axis];
        offset += (MIN(schema->tile[axis], schema->shape[axis] - origin) - 1) * stride;
        stride *= schema->tile[axis];
        column /= across;
    }
    return offset;
}

static bool is_zero(const char *bytes, size_t size)
{
    return bytes[0] == 0 && memcmp(bytes, bytes + 1, size - 1) == 0;
}

bool member_row_holds(struct adoption *adoption, struct member *member, uint64_t row,
                      const char *element)
{
    const struct schema *schema = member->schema;
    size_t width = schema->element_size;
    uint64_t budget = divide_up(SAMPLED_ROW_SIZE, width) * width;
    for (uint64_t column = 0; column < schema->columns && budget > 0; column++) {
        uint64_t used = last_element(schema, column) + width;
        uint64_t size = MIN(used, budget);
        const char *bytes = try_read(adoption, member, (struct place){row, column, {0, size}});
        if (bytes == NULL || memcmp(bytes, element, width) != 0)
            return false;
        /* A tile at the edge has fill between the runs of its elements. */
        bool padded = used < schema->row_size;
        for (size_t at = 0; at < size; at += width) {
            if (memcmp(bytes + at, element, width) != 0 &&
                !(padded && memcmp(bytes + at, schema->fill.items, width) == 0))
                return false;
        }
        budget -= size;
    }
    return true;
}

/* Judges the part of a row that one column holds, and is negative if that cannot be read. */
typedef int part_test(struct adoption *adoption, struct member *member, uint64_t row,
                      uint64_t column);

/* The rows of which any stored part passes. It goes tile by tile, to decode each once. */
static struct ranges select_rows(struct adoption *adoption, struct member *member,
                                 const struct ranges *rows, part_test *test)
{
    const struct schema *schema = member->schema;
    struct ranges found = {0};
    const struct tile *tile;
    table_foreach (tile, number, &member->tiles, 0, rows->count > 0 ? UINT64_MAX : 0) {
        struct range band = schema_tile_rows(schema, number);
        bool readable = true;
        for (size_t i = ranges_seek(rows, band.start);
             i < rows->count && rows->items[i].start < band.stop; i++) {
            struct range run = range_overlap(rows->items[i], band);
            for (uint64_t row = run.start; row < run.stop; row++) {
                int verdict = readable ? test(adoption, member, row, number % schema->columns) : -1;
                readable = verdict >= 0;
                if (verdict != 0)
                    ranges_add(&found, (struct range){row, row + 1});
            }
        }
    }
    return found;
}

static int holds_data(struct adoption *adoption, struct member *member, uint64_t row,
                      uint64_t column)
{
    const struct schema *schema = member->schema;
    size_t width = schema->element_size;
    uint64_t size = last_element(schema, column) + width;
    const char *bytes = try_read(adoption, member, (struct place){row, column, {0, size}});
    if (bytes == NULL)
        return -1;
    return memcmp(bytes, schema->fill.items, width) != 0 ||
           memcmp(bytes, bytes + width, size - width) != 0;
}

static int ends_blank(struct adoption *adoption, struct member *member, uint64_t row,
                      uint64_t column)
{
    const struct schema *schema = member->schema;
    size_t width = schema->element_size;
    uint64_t at = last_element(schema, column);
    const char *last = try_read(adoption, member, (struct place){row, column, {at, at + width}});
    if (last == NULL)
        return -1;
    return is_zero(last, width) || memcmp(last, schema->fill.items, width) == 0;
}

struct ranges member_rows_with_data(struct adoption *adoption, struct member *member,
                                    const struct ranges *rows)
{
    return select_rows(adoption, member, rows, holds_data);
}

struct ranges member_rows_ending_blank(struct adoption *adoption, struct member *member,
                                       const struct ranges *rows)
{
    return select_rows(adoption, member, rows, ends_blank);
}
