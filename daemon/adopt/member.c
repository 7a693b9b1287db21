#include "daemon/adopt/member.h"

#include "daemon/h5/codec.h"
#include "daemon/h5/tiles.h"

#include <assert.h>

/* How much of a row has to be blank for it to look so. */
#define SAMPLED_ROW_SIZE (4 * MIB)

struct member {
    struct h5_reader *reader;
    struct h5_object *object;
    struct table tiles;
    struct schema *schema;
    struct {
        uint64_t number;
        void *bytes;
    } decoded; /* the tile that was looked into last */
};

struct member *member_new(struct h5_reader *reader, struct h5_object *object)
{
    struct member member = {
        .reader = reader, .object = object, .tiles.entry_size = sizeof(struct tile)};
    return memory_copy(&member, sizeof member);
}

void member_free(struct member *member)
{
    schema_release(member->schema);
    table_free(&member->tiles);
    free(member->decoded.bytes);
    free(member);
}

const struct h5_object *member_object(const struct member *member)
{
    return member->object;
}

int member_load_tiles(struct member *member, struct error *err)
{
    if (h5_reader_tiles(member->reader, member->object, &member->tiles, err) != 0)
        return error_wrap(err, "/%s", member->object->path);
    return 0;
}

const struct table *member_tiles(const struct member *member)
{
    return &member->tiles;
}

int member_describe(struct member *member, const json_t *description, struct error *err)
{
    schema_release(member->schema);
    member->schema = NULL;
    return schema_parse(description, &member->schema, err);
}

int member_reshape(struct member *member, uint64_t size, struct error *err)
{
    struct schema *before = member->schema;
    member->schema = NULL;
    if (size != UINT64_MAX)
        member->object->shape[0] = size;
    int result = schema_reshape(before, size, &member->schema, err);
    schema_release(before);
    return result;
}

struct schema *member_schema(const struct member *member)
{
    assert(member->schema != NULL);
    return member->schema;
}

bool member_has_chunks(const struct member *member)
{
    return member_schema(member)->layout != LAYOUT_WHOLE;
}

struct ranges member_rows(const struct member *member, const struct ranges *chunks)
{
    uint64_t size = member->schema->chunk_rows;
    uint64_t length = member->object->shape[0];
    uint64_t count = divide_up(length, size);
    struct ranges rows = {0};
    for (size_t i = 0; i < chunks->count && chunks->items[i].start < count; i++)
        ranges_add(&rows, (struct range){chunks->items[i].start * size,
                                         MIN(MIN(chunks->items[i].stop, count) * size, length)});
    return rows;
}

static int decode_tile(struct member *member, const struct tile *tile, struct error *err)
{
    const struct schema *schema = member->schema;
    void *stored = memory_resize(NULL, tile->size);
    member->decoded.bytes = memory_resize(member->decoded.bytes, schema->tile_size);
    int result = h5_reader_bytes(member->reader, stored, tile->size, tile->address, err);
    if (result == 0)
        result = codec_decode(schema, tile->mask, stored, tile->size, member->decoded.bytes, err);
    free(stored);
    return result;
}

int member_read(struct member *member, struct place place, const char **bytes, struct error *err)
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
            result = h5_reader_bytes(member->reader, part, size, tile->address + offset, err);
        offset = 0;
    } else if (member->decoded.bytes == NULL || member->decoded.number != number) {
        result = decode_tile(member, tile, err);
        member->decoded.number = result == 0 ? number : UINT64_MAX;
    }
    *bytes = (char *)member->decoded.bytes + offset;
    return result == 0 ? 0 : error_wrap(err, "/%s", schema->name);
}

/* NULL if they cannot be read. */
static const char *try_read(struct member *member, struct place place)
{
    struct error ignored = {0};
    const char *bytes = NULL;
    int result = member_read(member, place, &bytes, &ignored);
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

bool member_chunk_holds(struct member *member, uint64_t chunk, const char *element)
{
    const struct schema *schema = member->schema;
    size_t width = schema->element_size;
    uint64_t row = chunk * schema->chunk_rows;
    uint64_t budget = divide_up(SAMPLED_ROW_SIZE, width) * width;
    for (uint64_t column = 0; column < schema->columns && budget > 0; column++) {
        uint64_t used = last_element(schema, column) + width;
        uint64_t size = MIN(used, budget);
        const char *bytes = try_read(member, (struct place){row, column, {0, size}});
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
typedef int part_test(struct member *member, uint64_t row, uint64_t column);

/* The rows of which any stored part passes. It goes tile by tile, to decode each once. */
static struct ranges select_rows(struct member *member, const struct ranges *rows, part_test *test)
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
                int verdict = readable ? test(member, row, number % schema->columns) : -1;
                readable = verdict >= 0;
                if (verdict != 0)
                    ranges_add(&found, (struct range){row, row + 1});
            }
        }
    }
    return found;
}

static int holds_data(struct member *member, uint64_t row, uint64_t column)
{
    const struct schema *schema = member->schema;
    size_t width = schema->element_size;
    uint64_t size = last_element(schema, column) + width;
    const char *bytes = try_read(member, (struct place){row, column, {0, size}});
    if (bytes == NULL)
        return -1;
    return memcmp(bytes, schema->fill.items, width) != 0 ||
           memcmp(bytes, bytes + width, size - width) != 0;
}

static int ends_blank(struct member *member, uint64_t row, uint64_t column)
{
    const struct schema *schema = member->schema;
    size_t width = schema->element_size;
    uint64_t at = last_element(schema, column);
    const char *last = try_read(member, (struct place){row, column, {at, at + width}});
    if (last == NULL)
        return -1;
    return is_zero(last, width) || memcmp(last, schema->fill.items, width) == 0;
}

struct ranges member_rows_with_data(struct member *member, const struct ranges *rows)
{
    return select_rows(member, rows, holds_data);
}

struct ranges member_rows_ending_blank(struct member *member, const struct ranges *rows)
{
    return select_rows(member, rows, ends_blank);
}
