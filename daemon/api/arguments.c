#include "daemon/api/arguments.h"

int request_number(const struct request *request, const char *key, uint64_t *number,
                   struct error *err)
{
    if (number_parse(json_object_get(request->message, key), number))
        return 0;
    return error_set(err, ERROR_MISMATCH, "\"%s\" must be a whole number from 0 to 2^62", key);
}

int request_optional_number(const struct request *request, const char *key, uint64_t *number,
                            struct error *err)
{
    const json_t *given = json_object_get(request->message, key);
    return given == NULL || json_is_null(given) ? 0 : request_number(request, key, number, err);
}

int request_path(const struct request *request, const char *key, char **path, struct error *err)
{
    return schema_normal_path(json_string_value(json_object_get(request->message, key)), path, err);
}

int request_dataset(struct store *store, const struct request *request, struct dataset **dataset,
                    struct error *err)
{
    uint64_t id = 0;
    if (request_number(request, "dataset", &id, err) != 0)
        return -1;
    *dataset = catalog_dataset(catalog_of(store), id);
    return *dataset != NULL ? 0 : error_set(err, ERROR_NOT_FOUND, "the dataset was deleted");
}

static int find_named(const struct catalog *catalog, const json_t *name, struct dataset **dataset,
                      struct error *err)
{
    char *path = NULL;
    if (schema_normal_path(json_string_value(name), &path, err) != 0)
        return -1;
    *dataset = catalog_find(catalog, path);
    int result = 0;
    if (*dataset == NULL)
        result = error_set(err, ERROR_NOT_FOUND, "there is no dataset \"%s\"", path);
    else if (!dataset_has_chunks(*dataset))
        result =
            error_set(err, ERROR_MISMATCH, "\"%s\" is a whole array, which has no chunks", path);
    else if ((*dataset)->schema->spans)
        result = error_set(err, ERROR_MISMATCH,
                           "\"%s\" belongs to a ragged dataset. Name that instead", path);
    free(path);
    return result;
}

int request_named(struct store *store, const struct request *request, struct datasets *named,
                  struct error *err)
{
    const json_t *names = json_object_get(request->message, "names");
    if (names != NULL && !json_is_null(names) && !json_is_array(names))
        return error_set(err, ERROR_MISMATCH, "\"names\" must be a list");
    struct ranges seen = {0};
    int result = 0;
    for (size_t i = 0; result == 0 && i < json_array_size(names); i++) {
        struct dataset *dataset = NULL;
        result = find_named(catalog_of(store), json_array_get(names, i), &dataset, err);
        if (result != 0 || ranges_contain(&seen, dataset->id))
            continue;
        ranges_add(&seen, (struct range){dataset->id, dataset->id + 1});
        vec_push(named, dataset);
        struct dataset *spans = catalog_spans_of(catalog_of(store), dataset);
        if (spans != NULL)
            vec_push(named, spans);
    }
    vec_free(&seen);
    if (result != 0)
        vec_free(named);
    return result;
}

bool request_is_brief(const struct request *request)
{
    return json_is_true(json_object_get(request->message, "brief")) ||
           json_object_get(request->message, "leaving") != NULL; /* a `bye` gets no status */
}

void request_reply_list(struct request *request, const char *key, struct ranges chunks)
{
    vec_push(&request->lists, (struct reply_list){key, chunks});
}

int request_check_epoch(const struct store *store, const struct request *request, struct error *err)
{
    if (request->epoch == catalog_of(store)->epoch)
        return 0;
    return error_set(err, ERROR_STALE,
                     "the store was rolled back, restored or started afresh after this producer "
                     "opened it. Open it again, and ask what is missing");
}

int request_change(struct store *store, const struct request *request, struct records *records,
                   enum urgency urgency, struct error *err)
{
    int result = 0;
    if (records->count > 0)
        result = request_check_epoch(store, request, err) == 0
                     ? committer_change(store_committer(store), records, 0, urgency, err)
                     : -1;
    records_free(records);
    return result;
}

int request_change_one(struct store *store, const struct request *request, struct record record,
                       enum urgency urgency, struct error *err)
{
    struct records records = {0};
    records_add(&records, record);
    return request_change(store, request, &records, urgency, err);
}

void request_await_publish(struct store *store, struct request *request, enum trim_step trim)
{
    request->private.awaits_publish = true;
    request->private.waiter.commit = catalog_of(store)->commit;
    request->private.waiter.trim = trim;
}
