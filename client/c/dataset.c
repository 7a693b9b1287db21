#include "client/c/dataset.h"

#include "base/text.h"
#include "client/c/client.h"

#include <endian.h>
#include <inttypes.h>

#if BYTE_ORDER == LITTLE_ENDIAN
#define NATIVE "<"
#else
#define NATIVE ">"
#endif

static const struct {
    const char *name, *code;
} named_types[] = {
    {"bool", "|b1"},
    {"int8", "|i1"},
    {"uint8", "|u1"},
    {"int16", NATIVE "i2"},
    {"uint16", NATIVE "u2"},
    {"int32", NATIVE "i4"},
    {"uint32", NATIVE "u4"},
    {"int64", NATIVE "i8"},
    {"uint64", NATIVE "u8"},
    {"float16", NATIVE "f2"},
    {"float32", NATIVE "f4"},
    {"float64", NATIVE "f8"},
    {"complex64", NATIVE "c8"},
    {"complex128", NATIVE "c16"},
};

int dataset_type_json(const char *type, json_t **json, struct error *err)
{
    if (type == NULL)
        return error_set(err, ERROR_USAGE, "the type is missing");
    for (size_t i = 0; i < COUNT_OF(named_types); i++)
        if (strcmp(type, named_types[i].name) == 0)
            type = named_types[i].code;
    json_error_t why;
    *json = type[0] == '{' ? json_loads(type, JSON_REJECT_DUPLICATES, &why) : text_json(type);
    if (*json == NULL)
        return error_set(err, ERROR_USAGE, "the type is not valid JSON: %s", why.text);
    return 0;
}

json_t *dataset_shape_json(size_t rank, const uint64_t *shape)
{
    json_t *json = json_array();
    for (size_t i = 0; i < rank; i++)
        json_array_append_new(
            json, shape[i] == H5WRITER_GROWS ? json_null() : json_integer((json_int_t)shape[i]));
    return json;
}

json_t *dataset_bytes_json(const void *bytes, size_t size)
{
    char *text = text_base64(bytes, size);
    json_t *json = json_string(text);
    free(text);
    return json;
}

void dataset_free(h5writer_dataset *dataset)
{
    json_decref(dataset->description);
    vec_free(&dataset->fill);
    free(dataset);
}

static bool parse_geometry(h5writer_dataset *dataset, const json_t *shape, const json_t *tile)
{
    dataset->rank = json_array_size(shape);
    dataset->row_size = dataset->fill.count;
    if (dataset->rank == 0 || dataset->rank > DATASET_RANK_LIMIT)
        return false;
    for (size_t i = 0; i < dataset->rank; i++) {
        dataset->shape[i] = (uint64_t)json_integer_value(json_array_get(shape, i));
        dataset->tile[i] = (uint64_t)json_integer_value(json_array_get(tile, i));
        if (dataset->tile[i] == 0 ||
            (i > 0 &&
             __builtin_mul_overflow(dataset->row_size, dataset->shape[i], &dataset->row_size)))
            return false;
    }
    return dataset->row_size > 0;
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

/* Skips the slashes and "." that HDF5 ignores. */
static const char *next_name(const char *path)
{
    while (*path == '/' || (*path == '.' && strcspn(path, "/") == 1))
        path++;
    return path;
}

static bool same_path(const char *a, const char *b)
{
    for (;;) {
        a = next_name(a);
        b = next_name(b);
        size_t length = strcspn(a, "/");
        if (length != strcspn(b, "/") || memcmp(a, b, length) != 0)
            return false;
        if (length == 0)
            return true;
        a += length;
        b += length;
    }
}

static int adopt_description(h5writer *store, json_t *description, h5writer_dataset **dataset,
                             struct error *err)
{
    h5writer_dataset *made = memory_zeroed(sizeof *made);
    made->store = store;
    if (parse_description(made, description, err) != 0) {
        dataset_free(made);
        return -1;
    }
    vec_foreach (known, &store->datasets)
        if ((*known)->id == made->id) {
            dataset_free(made);
            *dataset = *known;
            return 0;
        }
    vec_push(&store->datasets, made);
    *dataset = made;
    return 0;
}

/* Sends a request whose reply has descriptions, and picks that of `name`. */
static int ask_for(h5writer *store, json_t *request, const char *name, h5writer_dataset **dataset,
                   struct error *err)
{
    json_t *reply = NULL;
    if (client_call(store, request, &reply, err) != 0)
        return -1;
    const json_t *descriptions = json_object_get(reply, "datasets");
    json_t *found = NULL;
    for (size_t i = 0; i < json_array_size(descriptions) && found == NULL; i++) {
        json_t *each = json_array_get(descriptions, i);
        const char *its_name = json_string_value(json_object_get(each, "name"));
        if (its_name != NULL && same_path(its_name, name))
            found = each;
    }
    int result = found != NULL ? adopt_description(store, found, dataset, err)
                               : error_set(err, ERROR_NOT_FOUND, "%s has no dataset '%s'",
                                           store->peer.label, name);
    json_decref(reply);
    return result;
}

int dataset_require(h5writer *store, json_t *definition, h5writer_dataset **dataset,
                    struct error *err)
{
    int result = ask_for(store, json_pack("{ss s[O]}", "op", "define", "datasets", definition),
                         json_string_value(json_object_get(definition, "name")), dataset, err);
    json_decref(definition);
    return result;
}

int dataset_find(h5writer *store, const char *name, h5writer_dataset **dataset, struct error *err)
{
    return ask_for(store, json_pack("{ss ss}", "op", "describe", "name", name), name, dataset, err);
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

h5writer_result h5writer_require_dataset(h5writer *store, const h5writer_definition *definition,
                                         h5writer_dataset **dataset)
{
    struct error err = {0};
    json_t *type = NULL;
    if (dataset_type_json(definition->type, &type, &err) != 0)
        return client_result(-1, &err);
    json_t *rows = definition->rows == H5WRITER_RAGGED ? json_string("ragged")
                   : definition->rows > 0              ? json_integer((json_int_t)definition->rows)
                                                       : json_null();
    json_t *fill = definition->fill != NULL
                       ? dataset_bytes_json(definition->fill, definition->fill_size)
                       : NULL;
    json_t *json = json_pack("{ss so so so so* ss?}", "name", definition->name, "type", type,
                             "shape", dataset_shape_json(definition->rank, definition->shape),
                             "rows", rows, "fill", fill, "compression", definition->compression);
    return client_result(dataset_require(store, json, dataset, &err), &err);
}

h5writer_result h5writer_find_dataset(h5writer *store, const char *name, h5writer_dataset **dataset)
{
    struct error err = {0};
    return client_result(dataset_find(store, name, dataset, &err), &err);
}

uint64_t h5writer_row_size(const h5writer_dataset *dataset)
{
    return dataset->row_size;
}

uint64_t h5writer_chunk_rows(const h5writer_dataset *dataset)
{
    return dataset->chunk_rows;
}
