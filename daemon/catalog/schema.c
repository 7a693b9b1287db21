#include "daemon/catalog/schema.h"

#include "base/text.h"
#include "daemon/catalog/remedy.h"

int schema_normal_path(const char *path, char **normal, struct error *err)
{
    if (path == NULL)
        return error_set(err, ERROR_MISMATCH, "a name must be text");
    if (strnlen(path, NAME_LIMIT + 1) > NAME_LIMIT)
        return error_set(err, ERROR_LIMIT, "a name is over the limit of %d bytes", NAME_LIMIT);
    struct buffer out = {0};
    buffer_add(&out, "", 0);
    for (const char *at = path; *at != '\0';) {
        size_t length = strcspn(at, "/");
        if (length > 1 || (length == 1 && *at != '.')) { /* HDF5 skips "." too */
            buffer_add(&out, "/", out.count > 0);
            buffer_add(&out, at, length);
        }
        at += MAX(length, 1);
    }
    *normal = out.items;
    return 0;
}

static int parse_name(struct schema *schema, struct error *err)
{
    char *name = NULL;
    if (schema_normal_path(json_string_value(json_object_get(schema->json, "name")), &name, err) !=
        0)
        return -1;
    json_object_set_new(schema->json, "name", json_string(name));
    free(name);
    schema->name = json_string_value(json_object_get(schema->json, "name"));
    return *schema->name != '\0' ? 0 : error_set(err, ERROR_MISMATCH, "a dataset needs a name");
}

static int parse_value(struct schema *schema, struct error *err)
{
    uint64_t elements = 0;
    const json_t *shape = json_object_get(schema->value, "shape");
    schema->layout = LAYOUT_WHOLE;
    schema->type = json_object_get(schema->value, "type");
    json_object_set_new(schema->json, "rows", json_string("whole"));
    if (value_check(schema->value, err) != 0)
        return -1;
    return json_is_null(shape) ? 0
                               : shape_parse(shape, schema->shape, &schema->rank, &elements, err);
}

static int parse_shape(struct schema *schema, struct error *err)
{
    json_t *shape = json_copy(json_object_get(schema->json, "shape"));
    schema->grows = json_is_null(json_array_get(shape, 0));
    if (schema->grows)
        json_array_set_new(shape, 0, json_integer(1));
    uint64_t elements = 0;
    int result = shape_parse(shape, schema->shape, &schema->rank, &elements, err);
    json_decref(shape);
    if (result != 0)
        return -1;
    if (schema->rank == 0)
        return error_set(err, ERROR_MISMATCH, "the shape needs an axis 0, to hold the chunks");
    uint64_t size = schema->element_size;
    for (unsigned axis = 0; axis < schema->rank; axis++) {
        if (axis > 0 && schema->shape[axis] == 0)
            return error_set(err, ERROR_UNSUPPORTED, "axis %u is empty, so chunks would be", axis);
        if (__builtin_mul_overflow(size, MAX(schema->shape[axis], 1), &size) ||
            size >= NUMBER_LIMIT)
            return error_set(err, ERROR_LIMIT, "the shape is over the limit of 2^62 bytes");
    }
    if (schema->grows)
        schema->shape[0] = 0;
    return 0;
}

static int refuse_fixed_ragged(struct error *err)
{
    error_format(err, ERROR_MISMATCH, "a ragged dataset grows");
    return remedy_set(err, REMEDY_LET_IT_GROW);
}

static int parse_rows(struct schema *schema, struct error *err)
{
    const json_t *rows = json_object_get(schema->json, "rows");
    const char *word = json_is_string(rows) ? json_string_value(rows) : "";
    if (rows == NULL || json_is_null(rows)) {
        json_object_set_new(schema->json, "rows", json_null());
        schema->layout = LAYOUT_ROW;
        schema->chunk_rows = 1;
    } else if (number_parse(rows, &schema->chunk_rows) && schema->chunk_rows > 0) {
        schema->layout = LAYOUT_ROWS;
    } else if (strcmp(word, "ragged") == 0) {
        schema->layout = LAYOUT_RAGGED;
        if (!schema->grows)
            return refuse_fixed_ragged(err);
    } else if (strcmp(word, "whole") == 0 && schema->shape[0] > 0) {
        schema->layout = LAYOUT_WHOLE;
        schema->chunk_rows = schema->shape[0];
    } else {
        return error_set(err, ERROR_MISMATCH,
                         "rows must be a positive count or \"ragged\", or be left out");
    }
    return 0;
}

static int parse_fill(struct schema *schema, struct error *err)
{
    const json_t *fill = json_object_get(schema->json, "fill");
    if (fill != NULL && !json_is_null(fill)) {
        if (text_parse_base64(fill, &schema->fill) && schema->fill.count == schema->element_size)
            return 0;
        return error_set(err, ERROR_MISMATCH, "the fill value must be one element of the type");
    }
    vec_reserve(&schema->fill, schema->element_size);
    schema->fill.count = schema->element_size;
    type_default_fill(schema->type, schema->fill.items, schema->fill.count);
    json_object_set_new(schema->json, "fill",
                        text_base64_json(schema->fill.items, schema->fill.count));
    return 0;
}

static int parse_filters(struct schema *schema, struct error *err)
{
    if (json_object_get(schema->json, "filters") == NULL)
        json_object_set_new(schema->json, "filters", json_array());
    schema->filters = json_object_get(schema->json, "filters");
    bool valid = json_is_array(schema->filters) && json_array_size(schema->filters) <= FILTER_LIMIT;
    for (size_t i = 0; valid && i < json_array_size(schema->filters); i++)
        valid = json_is_integer(json_object_get(json_array_get(schema->filters, i), "id"));
    return valid ? 0
                 : error_set(err, ERROR_UNSUPPORTED, "the filters must be a list of at most %d",
                             FILTER_LIMIT);
}

static int parse_tile(struct schema *schema, struct error *err)
{
    unsigned rank = 0;
    uint64_t elements = 0;
    if (shape_parse(json_object_get(schema->json, "tile"), schema->tile, &rank, &elements, err) !=
        0)
        return error_wrap(err, "tile");
    if (rank != schema->rank || elements == 0)
        return error_set(err, ERROR_MISMATCH, "the tile does not suit the shape");
    bool must_share = schema->layout == LAYOUT_RAGGED ||
                      (schema->layout != LAYOUT_WHOLE && schema->chunk_rows % schema->tile[0] != 0);
    schema->shared = must_share || json_is_true(json_object_get(schema->json, "shared"));
    json_object_set_new(schema->json, "shared", json_boolean(schema->shared));
    uint64_t limit = schema->shared ? SHARED_TILE_SIZE_LIMIT : TILE_SIZE_LIMIT;
    if (elements > limit / schema->element_size)
        return error_set(err, ERROR_LIMIT, "its tiles are over the limit of %s",
                         text_size(limit).text);
    schema->tile_size = elements * schema->element_size;
    schema->row_size = schema->tile_size / schema->tile[0];
    schema->columns = 1;
    for (unsigned axis = 1; axis < rank; axis++)
        schema->columns *= divide_up(schema->shape[axis], schema->tile[axis]);
    if (divide_up(MAX(schema->shape[0], 1), schema->tile[0]) > TILE_COUNT_LIMIT / schema->columns)
        return error_set(err, ERROR_LIMIT, "the shape is over HDF5's limit of 2^32 tiles");
    return 0;
}

int schema_parse_outline(const json_t *description, struct schema **out, struct error *err)
{
    if (!json_is_object(description))
        return error_set(err, ERROR_MISMATCH, "a dataset's definition must be an object");
    struct schema *schema = memory_zeroed(sizeof *schema);
    atomic_init(&schema->references, 1);
    schema->json = json_deep_copy(description);
    schema->type = json_object_get(schema->json, "type");
    schema->value = json_object_get(schema->json, "value");
    schema->spans = json_is_true(json_object_get(schema->json, "spans"));
    schema->adopted = json_is_true(json_object_get(schema->json, "adopted"));
    bool failed = parse_name(schema, err) != 0;
    if (!failed && schema->value != NULL)
        failed = parse_value(schema, err) != 0;
    else if (!failed)
        failed = type_check(schema->type, &schema->element_size, err) != 0 ||
                 parse_shape(schema, err) != 0 || parse_rows(schema, err) != 0;
    failed = failed || value_check_long_double(schema->json, err) != 0;
    if (!failed)
        value_note_long_double(schema->json, schema->type);
    *out = schema;
    return failed ? schema_abandon(out, err) : 0;
}

int schema_abandon(struct schema **schema, struct error *err)
{
    if ((*schema)->name != NULL && *(*schema)->name != '\0')
        error_prefix(err, "dataset \"%s\"", (*schema)->name);
    schema_release(*schema);
    *schema = NULL;
    return -1;
}

int schema_parse_storage(struct schema **schema, struct error *err)
{
    if (parse_filters(*schema, err) != 0 ||
        ((*schema)->value == NULL &&
         (parse_tile(*schema, err) != 0 || parse_fill(*schema, err) != 0)))
        return schema_abandon(schema, err);
    return 0;
}

int schema_parse(const json_t *description, struct schema **schema, struct error *err)
{
    if (schema_parse_outline(description, schema, err) != 0)
        return -1;
    return schema_parse_storage(schema, err);
}

struct schema *schema_retain(struct schema *schema)
{
    atomic_fetch_add(&schema->references, 1);
    return schema;
}

void schema_release(struct schema *schema)
{
    if (schema == NULL || atomic_fetch_sub(&schema->references, 1) != 1)
        return;
    json_decref(schema->json);
    vec_free(&schema->fill);
    free(schema);
}

uint64_t schema_chunk_count(const struct schema *schema)
{
    return divide_up(schema->shape[0], schema->chunk_rows);
}

uint64_t schema_row_limit(const struct schema *schema)
{
    uint64_t rows = 0;
    if (__builtin_mul_overflow(TILE_COUNT_LIMIT / schema->columns, schema->tile[0], &rows))
        return NUMBER_LIMIT;
    return MIN(rows, NUMBER_LIMIT / schema->row_size / schema->columns);
}

struct range schema_tiles(const struct schema *schema, struct range rows)
{
    if (rows.start >= rows.stop)
        return (struct range){0, 0};
    return (struct range){rows.start / schema->tile[0] * schema->columns,
                          divide_up(rows.stop, schema->tile[0]) * schema->columns};
}

struct range schema_tile_rows(const struct schema *schema, uint64_t tile)
{
    uint64_t start = tile / schema->columns * schema->tile[0];
    return (struct range){start, start + schema->tile[0]};
}

uint16_t schema_plain_mask(const struct schema *schema)
{
    return (uint16_t)((1U << json_array_size(schema->filters)) - 1);
}

void schema_fill(const struct schema *schema, void *bytes, size_t size)
{
    if (size == 0)
        return;
    memcpy(bytes, schema->fill.items, schema->fill.count);
    for (size_t done = schema->fill.count; done < size; done *= 2)
        memcpy((char *)bytes + done, bytes, MIN(done, size - done));
}
