#include "client/c/define.h"

#include "base/text.h"
#include "client/c/client.h"
#include "client/c/dataset.h"
#include "client/c/result.h"

#if __BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__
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

int define_type_json(const char *type, json_t **json, struct error *err)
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
    h5writer_dataset *made = NULL;
    if (found != NULL)
        made = dataset_from_description(found, err);
    else
        error_format(err, ERROR_NOT_FOUND, "%s has no dataset '%s'", peer_label(client_peer(store)),
                     name);
    json_decref(reply);
    if (made == NULL)
        return -1;
    *dataset = client_keep_dataset(store, made);
    return 0;
}

int define_dataset(h5writer *store, json_t *definition, h5writer_dataset **dataset,
                   struct error *err)
{
    int result = ask_for(store, json_pack("{ss s[O]}", "op", "define", "datasets", definition),
                         json_string_value(json_object_get(definition, "name")), dataset, err);
    json_decref(definition);
    return result;
}

static json_t *rows_json(uint64_t rows)
{
    if (rows == H5WRITER_RAGGED)
        return json_string("ragged");
    return rows > 0 ? json_integer((json_int_t)rows) : json_null();
}

h5writer_result h5writer_require_tiled_dataset(h5writer *store,
                                               const h5writer_definition *definition,
                                               const uint64_t *tile, h5writer_dataset **dataset)
{
    struct error err = {0};
    json_t *type = NULL;
    if ((tile != NULL && client_require_revision(store, "take a tile shape", &err) != 0) ||
        define_type_json(definition->type, &type, &err) != 0)
        return client_result(-1, &err);
    json_t *fill =
        definition->fill != NULL ? text_base64_json(definition->fill, definition->fill_size) : NULL;
    json_t *json = json_pack("{ss so so so so* ss?}", "name", definition->name, "type", type,
                             "shape", text_shape_json(definition->shape, definition->rank), "rows",
                             rows_json(definition->rows), "fill", fill, "compression",
                             definition->compression);
    if (tile != NULL)
        json_object_set_new(json, "chunks", text_shape_json(tile, definition->rank));
    return client_result(define_dataset(store, json, dataset, &err), &err);
}

h5writer_result h5writer_require_dataset(h5writer *store, const h5writer_definition *definition,
                                         h5writer_dataset **dataset)
{
    return h5writer_require_tiled_dataset(store, definition, NULL, dataset);
}

h5writer_result h5writer_find_dataset(h5writer *store, const char *name, h5writer_dataset **dataset)
{
    struct error err = {0};
    json_t *request = json_pack("{ss ss}", "op", "describe", "name", name);
    return client_result(ask_for(store, request, name, dataset, &err), &err);
}
