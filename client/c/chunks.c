#include "client/c/chunks.h"

#include "base/ranges.h"
#include "client/c/result.h"

static int add_names(h5writer *store, json_t *request, const char *const *names, size_t count,
                     struct error *err)
{
    if (count == 0)
        return 0;
    json_t *list = json_array();
    json_object_set_new(request, "names", list);
    for (size_t i = 0; i < count; i++)
        if (names == NULL || json_array_append_new(list, json_string(names[i])) != 0)
            return error_set(err, ERROR_USAGE, "the name of a dataset is missing, or is not UTF-8");
    return client_require_revision(store, "single out datasets", err);
}

int chunks_call(h5writer *store, json_t *request, const char *const *names, size_t name_count,
                json_t **reply, struct error *err)
{
    if (add_names(store, request, names, name_count, err) == 0)
        return client_call(store, request, reply, err);
    json_decref(request);
    return -1;
}

static int export_ranges(const json_t *list, h5writer_range **ranges, size_t *count,
                         struct error *err)
{
    struct ranges set = {0};
    if (!ranges_from_json(list, &set)) {
        vec_free(&set);
        return error_set(err, ERROR_PROTOCOL, "the daemon sent a malformed list of chunks");
    }
    *ranges = memory_zeroed(set.count * sizeof **ranges);
    vec_foreach (range, &set)
        (*ranges)[(*count)++] = (h5writer_range){range->start, range->stop - 1};
    vec_free(&set);
    return 0;
}

static h5writer_result list_chunks(h5writer *store, bool missing, const char *const *names,
                                   size_t name_count, h5writer_range **ranges, size_t *count)
{
    struct error err = {0};
    json_t *reply = NULL;
    *ranges = NULL;
    *count = 0;
    int result = chunks_call(store, json_pack("{ss sb}", "op", "chunks", "brief", missing), names,
                             name_count, &reply, &err);
    if (result == 0 && missing && !json_is_integer(json_object_get(reply, "total")))
        result = error_set(&err, ERROR_UNSUPPORTED,
                           "the number of chunks is not known, so neither is what is missing. "
                           "Give `total` when opening, or use h5writer_committed");
    if (result == 0)
        result = export_ranges(json_object_get(reply, missing ? "missing" : "committed"), ranges,
                               count, &err);
    json_decref(reply);
    return client_result(result, &err);
}

h5writer_result h5writer_missing(h5writer *store, h5writer_range **ranges, size_t *count)
{
    return list_chunks(store, true, NULL, 0, ranges, count);
}

h5writer_result h5writer_committed(h5writer *store, h5writer_range **ranges, size_t *count)
{
    return list_chunks(store, false, NULL, 0, ranges, count);
}

h5writer_result h5writer_missing_in(h5writer *store, const char *const *names, size_t name_count,
                                    h5writer_range **ranges, size_t *count)
{
    return list_chunks(store, true, names, name_count, ranges, count);
}

h5writer_result h5writer_committed_in(h5writer *store, const char *const *names, size_t name_count,
                                      h5writer_range **ranges, size_t *count)
{
    return list_chunks(store, false, names, name_count, ranges, count);
}

static int take_claimed(h5writer *store, const json_t *claimed, uint64_t *chunk, struct error *err)
{
    /* A submitted chunk that failed is still ours, and must not pass for done. */
    if (json_is_null(claimed))
        return client_drain(store, err);
    if (!json_is_integer(claimed) || json_integer_value(claimed) < 0)
        return error_set(err, ERROR_PROTOCOL, "the daemon sent a malformed claim");
    *chunk = (uint64_t)json_integer_value(claimed);
    return 0;
}

h5writer_result h5writer_claim(h5writer *store, const char *const *names, size_t name_count,
                               uint64_t *chunk)
{
    struct error err = {0};
    json_t *request = json_pack("{ss}", "op", "claim");
    json_t *reply = NULL;
    *chunk = H5WRITER_NO_CHUNK;
    int result = add_names(store, request, names, name_count, &err);
    if (result == 0)
        result = client_call_patiently(store, json_incref(request), &reply, &err);
    if (result == 0)
        result = take_claimed(store, json_object_get(reply, "chunk"), chunk, &err);
    json_decref(request);
    json_decref(reply);
    return client_result(result, &err);
}

h5writer_result h5writer_release(h5writer *store, const char *const *names, size_t name_count,
                                 uint64_t chunk)
{
    struct error err = {0};
    json_t *request = json_pack("{ss sI}", "op", "release", "chunk", (json_int_t)chunk);
    return client_result(chunks_call(store, request, names, name_count, NULL, &err), &err);
}

void h5writer_keep_alive(h5writer *store)
{
    client_keep_alive(store);
}
