/* Requests on the attributes and names of groups and datasets. */
#include "daemon/store/requests.h"

#define OUR_PREFIX "h5writerd_"

/* A type that libhdf5 refuses would stop every later publish, so any but the plainest is tried. */
int check_buildable(struct schema *schema, json_t *attrs, struct error *err)
{
    bool plain = schema == NULL || json_is_string(schema->type);
    bool encoded = schema != NULL && type_is_encoded(schema->type);
    const char *name;
    json_t *value;
    json_object_foreach (attrs, name, value) {
        plain = plain && json_is_string(json_object_get(value, "type"));
        encoded = encoded || type_is_encoded(json_object_get(value, "type"));
    }
    if (encoded) /* H5Tdecode trusts its bytes */
        return error_set(err, ERROR_UNSUPPORTED, "only an adopted file can bring this type");
    if (plain)
        return 0;
    return schema != NULL ? h5_check_schema(schema, err) : h5_check_attrs(attrs, err);
}

/* The attributes of what the argument `key` names. The caller frees `*path` on success. */
static int find_object(struct store *store, const struct request *request, const char *key,
                       char **path, json_t **attrs, struct error *err)
{
    if (request_path(request, key, path, err) != 0)
        return -1;
    *attrs = catalog_attrs(store->catalog, *path);
    if (*attrs != NULL)
        return 0;
    error_format(err, ERROR_NOT_FOUND, "there is no dataset or group \"%s\"", *path);
    free(*path);
    return -1;
}

int serve_delete(struct store *store, struct request *request, struct error *err)
{
    char *path = NULL;
    json_t *attrs = NULL;
    if (find_object(store, request, "name", &path, &attrs, err) != 0)
        return -1;
    const struct dataset *dataset = catalog_find(store->catalog, path);
    const struct dataset *spans =
        dataset != NULL ? catalog_spans_of(store->catalog, dataset) : NULL;
    int result = 0;
    if (*path == '\0') {
        result = error_set(err, ERROR_MISMATCH,
                           "the root cannot be deleted. Start afresh with overwrite=True");
    } else if (dataset != NULL && dataset->schema->spans) {
        result = error_set(err, ERROR_MISMATCH,
                           "\"%s\" belongs to a ragged dataset. Delete that instead", path);
    } else {
        json_t *operations = json_pack("[[ss]]", "delete", path);
        if (spans != NULL)
            json_array_append_new(operations, json_pack("[ss]", "delete", spans->schema->name));
        result = request_change(store, request, operations, true, err);
    }
    free(path);
    return result;
}

static int check_attr(const json_t *attrs, const char *name, const json_t *value, struct error *err)
{
    if (strlen(name) > NAME_LIMIT)
        return error_set(err, ERROR_LIMIT, "an attribute's name is over the limit of %d bytes",
                         NAME_LIMIT);
    if (*name == '\0')
        return error_set(err, ERROR_MISMATCH, "an attribute needs a name");
    if (strncmp(name, OUR_PREFIX, strlen(OUR_PREFIX)) == 0)
        return error_set(err, ERROR_MISMATCH,
                         "attribute \"%s\": names that begin with " OUR_PREFIX " are reserved",
                         name);
    if (json_is_null(value) && json_object_get(attrs, name) == NULL)
        return error_set(err, ERROR_NOT_FOUND, "there is no attribute \"%s\"", name);
    if (!json_is_null(value) && value_check(value, err) != 0)
        return error_wrap(err, "attribute \"%s\"", name);
    return 0;
}

int serve_set_attrs(struct store *store, struct request *request, struct error *err)
{
    char *path = NULL;
    json_t *attrs = NULL;
    if (find_object(store, request, "path", &path, &attrs, err) != 0)
        return -1;
    json_t *operations = json_array();
    json_t *added = json_object();
    int result = 0;
    const char *name;
    json_t *given;
    json_object_foreach (json_object_get(request->message, "attrs"), name, given) {
        if ((result = check_attr(attrs, name, given, err)) != 0)
            break;
        if (json_equal(given, json_object_get(attrs, name)))
            continue;
        json_t *value = json_deep_copy(given); /* the message is another thread's to free */
        value_note_long_double(value, json_object_get(value, "type"));
        json_array_append_new(operations, json_pack("[ssso]", "attr", path, name, value));
        if (!json_is_null(value))
            json_object_set(added, name, value);
    }
    if (result == 0)
        result = check_buildable(NULL, added, err);
    if (result == 0)
        result = request_change(store, request, json_incref(operations), false, err);
    json_decref(operations);
    json_decref(added);
    free(path);
    return result;
}

int reply_attrs(struct store *store, struct request *request, struct error *err)
{
    char *path = NULL;
    json_t *attrs = NULL;
    if (find_object(store, request, "path", &path, &attrs, err) != 0)
        return -1;
    free(path);
    const char *name = json_string_value(json_object_get(request->message, "name"));
    json_t *value = name != NULL ? json_object_get(attrs, name) : NULL;
    if (name != NULL && value == NULL)
        return error_set(err, ERROR_NOT_FOUND, "there is no attribute \"%s\"", name);
    if (value != NULL)
        json_object_set_new(request->reply, "value", json_deep_copy(value));
    json_t *names = json_array();
    json_object_foreach (attrs, name, value)
        json_array_append_new(names, json_string(name));
    return json_object_set_new(request->reply, "names", names);
}
