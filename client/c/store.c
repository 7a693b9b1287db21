/* The public functions that concern a store as a whole. */
#include "base/text.h"
#include "client/c/client.h"
#include "client/c/define.h"
#include "client/c/result.h"

#include <math.h>

#define DEFAULT_TIMEOUT 600

/* NULL for 0, which stands for a count that is not given. */
static json_t *count_json(uint64_t count)
{
    return count > 0 ? json_integer((json_int_t)count) : NULL;
}

static int open_request(const h5writer_options *options, json_t **request, struct error *err)
{
    char *fingerprint = NULL;
    if (options->fingerprint != NULL) {
        json_error_t why;
        json_t *value = json_loads(options->fingerprint, JSON_DECODE_ANY, &why);
        if (value == NULL)
            return error_set(err, ERROR_USAGE,
                             "the fingerprint is not JSON (%s). Put plain text in double quotes",
                             why.text);
        fingerprint = json_dumps(value, JSON_ENCODE_ANY | JSON_COMPACT | JSON_SORT_KEYS);
        json_decref(value);
    }
    *request = json_pack("{ss so* ss* sb}", "op", "open", "total", count_json(options->total),
                         "fingerprint", fingerprint, "overwrite", options->overwrite);
    free(fingerprint);
    return 0;
}

static double timeout_of(const h5writer_options *options)
{
    if (options->timeout < 0)
        return INFINITY;
    return options->timeout > 0 ? options->timeout : DEFAULT_TIMEOUT;
}

static int open_store(const char *target, const h5writer_options *options, h5writer **store,
                      struct error *err)
{
    struct peer_options peer = {.target = target,
                                .launch = options->overwrite ? LAUNCH_OVERWRITE : LAUNCH_CREATE,
                                .token = options->token,
                                .cafile = options->cafile,
                                .name = options->name,
                                .timeout = timeout_of(options)};
    json_t *request = NULL;
    if (target == NULL)
        return error_set(err, ERROR_USAGE, "the target is NULL");
    if (open_request(options, &request, err) != 0 || client_open(&peer, options, store, err) != 0) {
        json_decref(request);
        return -1;
    }
    if (client_call(*store, request, NULL, err) == 0)
        return 0;
    struct error ignored = {0};
    client_close(*store, &ignored);
    error_clear(&ignored);
    *store = NULL;
    return -1;
}

h5writer_result h5writer_open(const char *target, const h5writer_options *options, h5writer **store)
{
    static const h5writer_options defaults = {0};
    struct error err = {0};
    *store = NULL;
    return client_result(open_store(target, options != NULL ? options : &defaults, store, &err),
                         &err);
}

h5writer_result h5writer_close(h5writer *store)
{
    struct error err = {0};
    return client_result(store != NULL ? client_close(store, &err) : 0, &err);
}

static h5writer_result call(h5writer *store, json_t *request, json_t **reply)
{
    struct error err = {0};
    return client_result(client_call(store, request, reply, &err), &err);
}

h5writer_result h5writer_wait(h5writer *store)
{
    struct error err = {0};
    return client_result(client_drain(store, &err), &err);
}

h5writer_result h5writer_flush(h5writer *store)
{
    h5writer_result result = h5writer_wait(store);
    if (result != H5WRITER_OK)
        return result;
    return call(store, json_pack("{ss sb}", "op", "flush", "brief", true), NULL);
}

h5writer_result h5writer_finish(h5writer *store, uint64_t total)
{
    h5writer_result result = h5writer_wait(store);
    if (result != H5WRITER_OK)
        return result;
    return call(store, json_pack("{ss so*}", "op", "finish", "total", count_json(total)), NULL);
}

h5writer_result h5writer_resize(h5writer *store, uint64_t total, uint64_t length)
{
    struct error err = {0};
    if (client_require_revision(store, "resize a run", &err) != 0 || client_drain(store, &err) != 0)
        return client_result(-1, &err);
    return call(store,
                json_pack("{ss sI so* sb}", "op", "resize", "total", (json_int_t)total, "length",
                          count_json(length), "brief", true),
                NULL);
}

h5writer_result h5writer_drop(h5writer *store, uint64_t chunk)
{
    json_int_t number = (json_int_t)chunk;
    return call(store, json_pack("{ss s[[II]]}", "op", "drop", "chunks", number, number), NULL);
}

h5writer_result h5writer_status(h5writer *store, char **json)
{
    json_t *status = NULL;
    h5writer_result result = call(store, json_pack("{ss}", "op", "status"), &status);
    *json = result == H5WRITER_OK ? json_dumps(status, 0) : NULL;
    json_decref(status);
    return result;
}

static h5writer_result set_value(h5writer *store, const char *path, const char *name, json_t *value)
{
    return call(store,
                json_pack("{ss ss s{so}}", "op", "set_attrs", "path", path, "attrs", name, value),
                NULL);
}

h5writer_result h5writer_set_attribute(h5writer *store, const char *path, const char *name,
                                       const char *type, size_t rank, const uint64_t *shape,
                                       const void *data, size_t size)
{
    struct error err = {0};
    json_t *type_json = NULL;
    if (size > GIB / 2)
        return client_result(error_set(&err, ERROR_LIMIT, "that is too large for an attribute"),
                             &err);
    if (define_type_json(type, &type_json, &err) != 0)
        return client_result(-1, &err);
    return set_value(store, path, name,
                     json_pack("{so so so}", "type", type_json, "shape",
                               text_shape_json(shape, rank), "data", text_base64_json(data, size)));
}

h5writer_result h5writer_set_text_attribute(h5writer *store, const char *path, const char *name,
                                            const char *utf8)
{
    json_t *checked = json_string(utf8);
    json_t *item = checked != NULL ? text_base64_json(utf8, strlen(utf8)) : NULL;
    json_decref(checked);
    return set_value(store, path, name,
                     json_pack("{ss s[] s[o]}", "type", "str", "shape", "items", item));
}
