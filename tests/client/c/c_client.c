/* Lets tests/c_calls.py call libh5writer. Each line of standard input is one call as JSON, and
 * gets one line of JSON back. Arrays come from files. */
#include <h5writer.h>

#include <jansson.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/stat.h>

enum {
    MOST_ITEMS = 32,
};

static h5writer *store;
static h5writer_stream *stream;
static h5writer_dataset *datasets[MOST_ITEMS];
static size_t dataset_count;
static json_t *call, *answer;

static const char *text(const char *key)
{
    return json_string_value(json_object_get(call, key));
}

static uint64_t number(const char *key)
{
    return (uint64_t)json_integer_value(json_object_get(call, key));
}

static void give(const char *key, uint64_t value)
{
    json_object_set_new(answer, key, json_integer((json_int_t)value));
}

static char *read_file(const char *path, size_t *size)
{
    struct stat facts;
    FILE *file = fopen(path, "rb");
    if (file == NULL || fstat(fileno(file), &facts) != 0)
        abort();
    char *bytes = malloc((size_t)facts.st_size + 1);
    *size = fread(bytes, 1, (size_t)facts.st_size, file);
    fclose(file);
    return bytes;
}

static size_t read_shape(const char *key, uint64_t *shape)
{
    const json_t *json = json_object_get(call, key);
    for (size_t i = 0; i < json_array_size(json); i++)
        shape[i] = (uint64_t)json_integer_value(json_array_get(json, i));
    return json_array_size(json);
}

static size_t read_names(const char **names)
{
    const json_t *json = json_object_get(call, "names");
    for (size_t i = 0; i < json_array_size(json); i++)
        names[i] = json_string_value(json_array_get(json, i));
    return json_array_size(json);
}

static void on_commit(void *context, uint64_t chunk)
{
    json_array_append_new(json_object_get(*(json_t **)context, "acks"),
                          json_integer((json_int_t)chunk));
}

static void on_notice(void *context, const char *notice)
{
    json_array_append_new(json_object_get(*(json_t **)context, "notices"), json_string(notice));
}

static h5writer_result call_open(void)
{
    h5writer_options options = {.total = number("total"),
                                .fingerprint = text("fingerprint"),
                                .overwrite = number("overwrite") != 0,
                                .token = text("token"),
                                .cafile = text("cafile"),
                                .timeout = json_number_value(json_object_get(call, "timeout")),
                                .on_commit = on_commit,
                                .on_notice = on_notice,
                                .context = &answer};
    return h5writer_open(text("target"), &options, &store);
}

static h5writer_result call_dataset(bool require)
{
    uint64_t shape[MOST_ITEMS];
    h5writer_definition definition = {.name = text("name"),
                                      .type = text("type"),
                                      .rank = read_shape("shape", shape),
                                      .shape = shape,
                                      .rows = number("rows"),
                                      .compression = text("compression")};
    char *fill = text("fill") != NULL ? read_file(text("fill"), &definition.fill_size) : NULL;
    definition.fill = fill;
    give("value", dataset_count);
    h5writer_dataset **dataset = &datasets[dataset_count++];
    uint64_t tile[MOST_ITEMS];
    h5writer_result result = H5WRITER_OK;
    if (read_shape("tile", tile) > 0)
        result = h5writer_require_tiled_dataset(store, &definition, tile, dataset);
    else if (require)
        result = h5writer_require_dataset(store, &definition, dataset);
    else
        result = h5writer_find_dataset(store, text("name"), dataset);
    free(fill);
    return result;
}

static h5writer_result write_in_steps(const h5writer_array *array, size_t step)
{
    h5writer_result result = H5WRITER_OK;
    for (size_t at = 0; result == H5WRITER_OK && at < MAX(array->size, 1); at += step)
        result = h5writer_stream_write(stream, array->dataset, (const char *)array->data + at,
                                       MIN(step, array->size - at));
    return result;
}

/* Cuts the first array into `count` chunks. */
static h5writer_result submit_many(const h5writer_array *all, size_t count)
{
    h5writer_result result = H5WRITER_OK;
    size_t size = all->size / count;
    for (size_t i = 0; result == H5WRITER_OK && i < count; i++) {
        h5writer_array one = {all->dataset, (const char *)all->data + i * size, size};
        result = h5writer_submit(store, number("chunk") + i, &one, 1, 0);
    }
    return result;
}

static bool is(const char *op)
{
    return strcmp(text("op"), op) == 0;
}

static h5writer_result call_with_arrays(void)
{
    const json_t *list = json_object_get(call, "arrays");
    size_t count = json_array_size(list);
    h5writer_array arrays[MOST_ITEMS] = {0};
    for (size_t i = 0; i < count; i++) {
        const json_t *pair = json_array_get(list, i);
        arrays[i].dataset = datasets[json_integer_value(json_array_get(pair, 0))];
        arrays[i].data = read_file(json_string_value(json_array_get(pair, 1)), &arrays[i].size);
    }
    uint64_t chunk = number("chunk");
    unsigned flags = (unsigned)number("flags");
    h5writer_result result = is("put")      ? h5writer_put(store, chunk, arrays, count, flags)
                             : is("submit") ? h5writer_submit(store, chunk, arrays, count, flags)
                             : is("append") ? h5writer_append(store, arrays, count, &chunk)
                             : is("write")  ? write_in_steps(arrays, number("step"))
                                            : submit_many(arrays, number("count"));
    give("value", chunk);
    for (size_t i = 0; i < count; i++)
        free((void *)arrays[i].data);
    return result;
}

static h5writer_result call_ranges(bool missing)
{
    h5writer_range *ranges = NULL;
    size_t count = 0;
    const char *names[MOST_ITEMS];
    size_t name_count = read_names(names);
    h5writer_result result =
        name_count > 0 ? (missing ? h5writer_missing_in : h5writer_committed_in)(
                             store, names, name_count, &ranges, &count)
                       : (missing ? h5writer_missing : h5writer_committed)(store, &ranges, &count);
    json_t *list = json_array();
    for (size_t i = 0; i < count; i++)
        json_array_append_new(
            list, json_pack("[II]", (json_int_t)ranges[i].first, (json_int_t)ranges[i].last));
    json_object_set_new(answer, "value", list);
    free(ranges);
    return result;
}

static h5writer_result call_claim(void)
{
    const char *names[MOST_ITEMS];
    size_t name_count = read_names(names);
    uint64_t chunk = number("chunk");
    if (is("release"))
        return h5writer_release(store, names, name_count, chunk);
    h5writer_result result = h5writer_claim(store, names, name_count, &chunk);
    if (chunk != H5WRITER_NO_CHUNK)
        give("value", chunk);
    return result;
}

/* Each buffer is [dataset, capacity], and those that hold something go to "out", in order. */
static h5writer_result call_read(void)
{
    const json_t *list = json_object_get(call, "buffers");
    size_t count = json_array_size(list);
    h5writer_buffer buffers[MOST_ITEMS] = {0};
    for (size_t i = 0; i < count; i++) {
        const json_t *pair = json_array_get(list, i);
        buffers[i].dataset = datasets[json_integer_value(json_array_get(pair, 0))];
        buffers[i].capacity = (size_t)json_integer_value(json_array_get(pair, 1));
        buffers[i].data = buffers[i].capacity > 0 ? malloc(buffers[i].capacity) : NULL;
    }
    h5writer_result result = h5writer_read(store, number("chunk"), buffers, count);
    json_t *sizes = json_array();
    FILE *out = fopen(text("out"), "wb");
    if (out == NULL)
        abort();
    for (size_t i = 0; i < count; i++) {
        json_array_append_new(sizes, json_integer((json_int_t)buffers[i].size));
        if (result == H5WRITER_OK && buffers[i].data != NULL)
            fwrite(buffers[i].data, 1, buffers[i].size, out);
        free(buffers[i].data);
    }
    fclose(out);
    json_object_set_new(answer, "value", sizes);
    return result;
}

static h5writer_result call_attribute(void)
{
    if (text("text") != NULL)
        return h5writer_set_text_attribute(store, text("path"), text("name"), text("text"));
    uint64_t shape[MOST_ITEMS];
    size_t size = 0;
    char *data = read_file(text("data"), &size);
    h5writer_result result = h5writer_set_attribute(store, text("path"), text("name"), text("type"),
                                                    read_shape("shape", shape), shape, data, size);
    free(data);
    return result;
}

static h5writer_result call_status(void)
{
    char *status = NULL;
    h5writer_result result = h5writer_status(store, &status);
    json_object_set_new(answer, "value", json_loads(status, 0, NULL));
    free(status);
    return result;
}

static h5writer_result dispatch(void)
{
    if (json_object_get(call, "arrays") != NULL)
        return call_with_arrays();
    if (is("require") || is("find"))
        return call_dataset(is("require"));
    if (is("missing") || is("committed"))
        return call_ranges(is("missing"));
    if (is("claim") || is("release"))
        return call_claim();
    if (is("read"))
        return call_read();
    if (is("resize"))
        return h5writer_resize(store, number("total"), number("length"));
    if (is("keep_alive")) {
        h5writer_keep_alive(store);
        return H5WRITER_OK;
    }
    if (is("discard")) {
        h5writer_stream_discard(stream);
        return H5WRITER_OK;
    }
    return is("open")        ? call_open()
           : is("attribute") ? call_attribute()
           : is("status")    ? call_status()
           : is("begin")     ? h5writer_stream_begin(store, number("chunk"), 0, &stream)
           : is("commit")    ? h5writer_stream_commit(stream)
           : is("wait")      ? h5writer_wait(store)
           : is("flush")     ? h5writer_flush(store)
           : is("drop")      ? h5writer_drop(store, number("chunk"))
           : is("finish")    ? h5writer_finish(store, number("total"))
                             : h5writer_close(store);
}

int main(void)
{
    while ((call = json_loadf(stdin, JSON_DISABLE_EOF_CHECK, NULL)) != NULL) {
        answer = json_pack("{s[] s[]}", "acks", "notices");
        h5writer_result result = dispatch();
        give("result", result);
        if (result != H5WRITER_OK)
            json_object_set_new(answer, "error", json_string(h5writer_error()));
        json_dumpf(answer, stdout, 0);
        putchar('\n');
        fflush(stdout);
        json_decref(answer);
        json_decref(call);
    }
    return 0;
}
