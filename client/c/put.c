#include "client/c/put.h"

#include "base/text.h"
#include "client/c/cutter.h"
#include "client/c/result.h"

#include <assert.h>
#include <inttypes.h>

static_assert(H5WRITER_REPLACE == COMMIT_REPLACE, "flags go to the wire as they are");

/* One allocation: this, the arrays, the commit's parts, and for a submit the data. */
struct put {
    struct client_request request;
    struct commit commit;
    bool empty;
    h5writer_array arrays[];
};

static void send_put(const struct client_request *request, struct channel *channel, uint64_t floor)
{
    const struct put *put = (const struct put *)request;
    struct commit commit = put->commit;
    commit.upload = put->empty ? 0 : request->id;
    commit.floor = floor;
    for (size_t i = 0; i < commit.part_count; i++)
        cutter_send_part(put->arrays[i].dataset, commit.upload, channel, put->arrays[i].data,
                         put->arrays[i].size);
    frame_add_commit(channel_output(channel), request->id, &commit);
}

int put_check_flags(unsigned flags, struct error *err)
{
    if ((flags & ~H5WRITER_REPLACE) != 0)
        return error_set(err, ERROR_USAGE, "unknown flags %#x", flags);
    return 0;
}

static int describe_parts(const h5writer *store, struct put *put, struct error *err)
{
    if (put->commit.part_count == 0)
        return error_set(err, ERROR_USAGE, "a chunk needs at least one array");
    for (size_t i = 0; i < put->commit.part_count; i++) {
        const h5writer_array *array = &put->arrays[i];
        struct commit_part *part = &put->commit.parts[i];
        if (dataset_check_owner(array->dataset, store, err) != 0 ||
            dataset_count_rows(array->dataset, array->size, &part->rows, err) != 0)
            return -1;
        part->dataset = array->dataset->id;
    }
    return 0;
}

static void copy_data(struct put *put)
{
    char *room = (char *)(put->commit.parts + put->commit.part_count);
    for (size_t i = 0; i < put->commit.part_count; i++) {
        h5writer_array *array = &put->arrays[i];
        if (array->size > 0)
            array->data = memcpy(room, array->data, array->size);
        room += array->size;
    }
}

/* With `copy`, the put holds its own copy of the data. NULL on failure. */
static struct put *make_put(const h5writer *store, struct commit commit,
                            const h5writer_array *arrays, size_t count, bool copy,
                            struct error *err)
{
    size_t data_size = 0;
    for (size_t i = 0; i < count; i++)
        data_size += arrays[i].size;
    size_t held = copy ? data_size : 0;
    struct put *put =
        memory_resize(NULL, sizeof *put + count * (sizeof *arrays + sizeof *commit.parts) + held);
    commit.part_count = (uint32_t)count;
    commit.parts = (struct commit_part *)(put->arrays + count);
    put->request =
        (struct client_request){.send = send_put, .held_bytes = held, .chunk = commit.chunk};
    put->commit = commit;
    put->empty = data_size == 0;
    for (size_t i = 0; i < count; i++)
        put->arrays[i] = arrays[i];
    if (describe_parts(store, put, err) != 0) {
        free(put);
        return NULL;
    }
    if (copy)
        copy_data(put);
    return put;
}

static int put_and_wait(h5writer *store, struct commit commit, const h5writer_array *arrays,
                        size_t count, uint64_t *chunk, struct error *err)
{
    struct put *put = make_put(store, commit, arrays, count, false, err);
    if (put == NULL)
        return -1;
    client_send(store, &put->request);
    int result = client_wait(store, &put->request, err);
    if (result == 0 && chunk != NULL)
        *chunk = put->request.chunk;
    json_decref(put->request.reply);
    free(put);
    return result;
}

int put_submit(h5writer *store, uint64_t chunk, const h5writer_array *arrays, size_t count,
               unsigned flags, struct error *err)
{
    if (put_check_flags(flags, err) != 0 || client_take_deferred(store, err) != 0)
        return -1;
    struct commit commit = {.chunk = chunk, .flags = flags};
    struct put *put = make_put(store, commit, arrays, count, true, err);
    if (put == NULL)
        return -1;
    client_submit(store, &put->request);
    return 0;
}

h5writer_result h5writer_submit(h5writer *store, uint64_t chunk, const h5writer_array *arrays,
                                size_t count, unsigned flags)
{
    struct error err = {0};
    return client_result(put_submit(store, chunk, arrays, count, flags, &err), &err);
}

h5writer_result h5writer_put(h5writer *store, uint64_t chunk, const h5writer_array *arrays,
                             size_t count, unsigned flags)
{
    struct error err = {0};
    if (put_check_flags(flags, &err) != 0)
        return client_result(-1, &err);
    struct commit commit = {.chunk = chunk, .flags = flags};
    return client_result(put_and_wait(store, commit, arrays, count, NULL, &err), &err);
}

static bool is_left_out(const json_t *description, const h5writer_array *arrays, size_t count)
{
    const char *layout = json_string_value(json_object_get(description, "rows"));
    if ((layout != NULL && strcmp(layout, "whole") == 0) ||
        json_is_true(json_object_get(description, "spans")))
        return false;
    for (size_t i = 0; i < count; i++)
        if (arrays[i].dataset->id == json_integer_value(json_object_get(description, "id")))
            return false;
    return true;
}

static void name_left_out(h5writer *store, const json_t *descriptions, const h5writer_array *arrays,
                          size_t count, uint64_t chunk)
{
    const char *first = NULL;
    size_t left_out = 0;
    for (size_t i = 0; i < json_array_size(descriptions); i++) {
        const json_t *description = json_array_get(descriptions, i);
        if (is_left_out(description, arrays, count) && left_out++ == 0)
            first = json_string_value(json_object_get(description, "name"));
    }
    if (first == NULL)
        return;
    char *text = text_format("%s: the append of chunk %" PRIu64
                             " left out '%s'%s, so that chunk is not complete. Another "
                             "append starts a new chunk. Add what it lacks with h5writer_put, or "
                             "give one append all its arrays",
                             peer_label(client_peer(store)), chunk, first,
                             left_out > 1 ? " and other datasets" : "");
    client_notify(store, text);
    free(text);
}

/* Listing the datasets is slow, so it is done once for each kind of append. The chunk is stored by
 * now, so a failure here is none of the append's. */
static void check_for_left_out(h5writer *store, const h5writer_array *arrays, size_t count,
                               uint64_t chunk)
{
    char kind[64];
    (void)snprintf(kind, sizeof kind, "append of %zu%s", count,
                   client_dataset_count(store) > count ? " among more" : "");
    struct error ignored = {0};
    json_t *reply = NULL;
    if (client_may_notify(store, kind) &&
        client_call(store, json_pack("{ss}", "op", "describe"), &reply, &ignored) == 0)
        name_left_out(store, json_object_get(reply, "datasets"), arrays, count, chunk);
    json_decref(reply);
    error_clear(&ignored);
}

h5writer_result h5writer_append(h5writer *store, const h5writer_array *arrays, size_t count,
                                uint64_t *chunk)
{
    struct error err = {0};
    struct commit commit = {.flags = COMMIT_APPEND};
    uint64_t stored = 0;
    if (put_and_wait(store, commit, arrays, count, &stored, &err) != 0)
        return client_result(-1, &err);
    check_for_left_out(store, arrays, count, stored);
    if (chunk != NULL)
        *chunk = stored;
    return H5WRITER_OK;
}
