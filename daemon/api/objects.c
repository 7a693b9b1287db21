/* Requests on the attributes and names of groups and datasets. */
#include "daemon/api/handlers.h"

#define OUR_PREFIX "h5writerd_"

/* The attributes of what the argument `key` names. The caller frees `*path` on success. */
static int find_object(struct store *store, const struct request *request, const char *key,
                       char **path, json_t **attrs, struct error *err)
{
    if (request_path(request, key, path, err) != 0)
        return -1;
    *attrs = catalog_attrs(catalog_of(store), *path);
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
    const struct dataset *dataset = catalog_find(catalog_of(store), path);
    const struct dataset *spans =
        dataset != NULL ? catalog_spans_of(catalog_of(store), dataset) : NULL;
    int result = 0;
    if (*path == '\0') {
        result =
            error_set(err, ERROR_MISMATCH, "the root cannot be deleted. Name a dataset or a group");
    } else if (dataset != NULL && dataset->schema->spans) {
        result = error_set(err, ERROR_MISMATCH,
                           "\"%s\" belongs to a ragged dataset. Delete that instead", path);
    } else {
        struct records records = {0};
        records_add(&records, (struct record){RECORD_DELETE, .path = path});
        if (spans != NULL)
            records_add(&records, (struct record){RECORD_DELETE, .path = spans->schema->name});
        result = request_change(store, request, &records, URGENT, err);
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
    struct records records = {0};
    int result = 0;
    const char *name;
    json_t *given;
    json_object_foreach (json_object_get(request->message, "attrs"), name, given) {
        result = check_attr(attrs, name, given, err);
        if (result == 0 && json_equal(given, json_object_get(attrs, name)))
            continue;
        if (result == 0)
            result = trials_check(request, name, err);
        if (result != 0)
            break;
        json_t *value = json_deep_copy(given); /* the message is another thread's to free */
        value_note_long_double(value, json_object_get(value, "type"));
        records_add(&records,
                    (struct record){RECORD_ATTR, .path = path, .text = name, .value = value});
        json_decref(value);
    }
    if (result == 0)
        result = request_change(store, request, &records, ORDINARY, err);
    records_free(&records);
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
