#include "daemon/store/requests.h"

#include "daemon/store/pieces.h"

#include <assert.h>

enum wait {
    FOR_GROUP,
    FOR_PUBLISH,
    FOR_READER,
};

/* `change` runs once for a serial (I5), and `reply` for every repeat too. */
static const struct operation {
    const char *name;
    request_handler *change, *reply;
    enum wait wait;
} operations[] = {
    {"hello", NULL, reply_hello, FOR_GROUP},
    {"open", serve_open, reply_hello, FOR_GROUP},
    {"define", serve_define, reply_define, FOR_GROUP},
    {"describe", NULL, reply_describe, FOR_GROUP},
    {"plan", NULL, reply_plan, FOR_GROUP},
    {"whole", serve_whole, NULL, FOR_GROUP},
    {"delete", serve_delete, NULL, FOR_GROUP},
    {"attrs", NULL, reply_attrs, FOR_GROUP},
    {"set_attrs", serve_set_attrs, NULL, FOR_GROUP},
    {"chunks", NULL, reply_chunks, FOR_GROUP},
    {"drop", serve_drop, NULL, FOR_GROUP},
    {"locate", NULL, reply_locate, FOR_GROUP},
    {"read", NULL, start_read, FOR_READER},
    {"verify", NULL, start_verify, FOR_READER},
    {"status", NULL, reply_status, FOR_GROUP},
    {"stats", NULL, reply_stats, FOR_GROUP},
    {"flush", NULL, NULL, FOR_PUBLISH},
    {"finish", serve_finish, NULL, FOR_PUBLISH},
    {"rollback", serve_rollback, NULL, FOR_PUBLISH},
    {"undo", serve_undo, NULL, FOR_PUBLISH},
    {"trim", serve_trim, reply_trim, FOR_PUBLISH},
};

static const struct operation commit_operation = {"commit", serve_commit, NULL, FOR_GROUP};

static const struct operation *find_operation(const struct request *request)
{
    if (request->message == NULL)
        return &commit_operation;
    const char *name = json_string_value(json_object_get(request->message, "op"));
    for (size_t i = 0; name != NULL && i < COUNT_OF(operations); i++)
        if (strcmp(name, operations[i].name) == 0)
            return &operations[i];
    return NULL;
}

int request_check_epoch(const struct store *store, const struct request *request, struct error *err)
{
    if (request->epoch == store->catalog->epoch)
        return 0;
    return error_set(err, ERROR_STALE,
                     "the store was rolled back, restored or started afresh after this producer "
                     "opened it. Open it again, and ask what is missing");
}

int request_change(struct store *store, struct request *request, json_t *changes, bool urgent,
                   struct error *err)
{
    bool empty = json_array_size(changes) == 0;
    if (!empty && request_check_epoch(store, request, err) == 0)
        return commit_change(store, changes, urgent, err);
    json_decref(changes);
    return empty ? 0 : -1;
}

int request_number(const struct request *request, const char *key, uint64_t *number,
                   struct error *err)
{
    if (number_parse(json_object_get(request->message, key), number))
        return 0;
    return error_set(err, ERROR_MISMATCH, "\"%s\" must be a whole number from 0 to 2^62", key);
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
    *dataset = catalog_dataset(store->catalog, id);
    return *dataset != NULL ? 0 : error_set(err, ERROR_NOT_FOUND, "the dataset was deleted");
}

static int serve(struct store *store, struct request *request, const struct operation *operation)
{
    struct error *err = &request->error;
    if (store_failure(store) != NULL)
        return error_copy(err, store_failure(store));
    if (operation == NULL)
        return error_set(err, ERROR_UNSUPPORTED,
                         "this daemon does not know the request. Upgrade h5writerd");
    if (request->message != NULL)
        request->reply = json_object();
    if (json_is_true(json_object_get(request->message, "leaving")) &&
        strcmp(operation->name, "flush") == 0)
        once_forget_client(store, request->serial.client);
    if (operation->change != NULL && once_change(store, request, operation->change, err) != 0)
        return -1;
    if (operation->reply != NULL && operation->wait != FOR_READER)
        return operation->reply(store, request, err);
    return 0;
}

static void name_file_in_error(struct store *store, struct request *request)
{
    if (request->error.code == ERROR_NONE)
        return;
    if (strncmp(request->error.message, store->path, strlen(store->path)) != 0)
        error_prefix(&request->error, "%s", store->path);
    json_decref(request->reply);
    request->reply = NULL;
}

void request_serve(struct store *store, struct request *request)
{
    const struct operation *operation = find_operation(request);
    request->private.awaited = 0;
    request->private.trims = TRIM_NONE;
    bool served = serve(store, request, operation) == 0;
    if (request->error.code == ERROR_STORAGE && store_failure(store) == NULL &&
        commit_check_files(store, &request->error) == 0)
        store_fail(store, &request->error);
    upload_free(request->upload);
    request->upload = NULL;
    name_file_in_error(store, request);
    if (served && operation->wait == FOR_PUBLISH)
        request->private.awaited = store->catalog->commit;
    if (served && (operation->wait == FOR_PUBLISH || request->private.awaited != 0))
        queue_push(&store->publisher.waiters, request);
    else if (served && operation->wait == FOR_READER)
        queue_push(&store->group.reads, request);
    else
        queue_push(&store->group.answered, request);
}

bool request_only_publishes(const struct request *request)
{
    request_handler *change = find_operation(request)->change;
    return change == NULL || change == serve_finish;
}

void request_reply_published(struct store *store, struct request *request)
{
    const struct operation *operation = find_operation(request);
    if (operation->wait != FOR_PUBLISH)
        return;
    (void)reply_status(store, request, &request->error);
    if (operation->change != NULL) /* not that of a later rollback */
        json_object_set_new(request->reply, "epoch", number_json(request->chunk));
}

void request_finish(struct store *store, struct request *request)
{
    request_queue one = {0};
    name_file_in_error(store, request);
    queue_push(&one, request);
    store_finish(store, &one);
}

void request_start_read(struct store *store, struct request *request)
{
    const struct operation *operation = find_operation(request);
    assert(operation != NULL && operation->reply != NULL);
    if (operation->reply(store, request, &request->error) != 0)
        request_finish(store, request);
}
