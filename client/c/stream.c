/* Chunks that are sent as they are produced. Nothing is kept, so they live with one connection. */
#include "client/c/cutter.h"
#include "client/c/put.h"

#include <inttypes.h>

/* A put uses its request's id as its upload's. Streams count from here. */
#define FIRST_STREAM (UINT64_C(1) << 52)

struct stream_part {
    struct cutter cutter;
    uint64_t size;
};

struct h5writer_stream {
    struct request request;
    h5writer *store;
    uint64_t connection;
    struct commit commit;
    VEC(struct stream_part) parts;
    struct error failure;
};

int stream_begin(h5writer *store, uint64_t chunk, unsigned flags, h5writer_stream **stream,
                 struct error *err)
{
    client_poll(store); /* to learn of a daemon that went away while we were idle */
    if (put_check_flags(flags, err) != 0 || client_connect(store, err) != 0)
        return -1;
    store->stalled_since = 0; /* no reply will come to say so while the stream lasts */
    *stream = memory_zeroed(sizeof **stream);
    (*stream)->store = store;
    (*stream)->connection = store->connections;
    (*stream)->commit =
        (struct commit){.upload = FIRST_STREAM + store->streams++, .chunk = chunk, .flags = flags};
    return 0;
}

static bool is_connected(const h5writer_stream *stream)
{
    return stream->store->link != NULL && stream->store->connections == stream->connection;
}

static int report_loss(const h5writer_stream *stream, struct error *err)
{
    return error_set(err, ERROR_UNAVAILABLE,
                     "%s: the connection was lost while chunk %" PRIu64
                     " was streamed. It was not stored: begin it again",
                     stream->store->peer.label, stream->commit.chunk);
}

static int check_alive(h5writer_stream *stream, struct error *err)
{
    if (stream->failure.code == ERROR_NONE && !is_connected(stream))
        report_loss(stream, &stream->failure);
    return stream->failure.code == ERROR_NONE ? 0 : error_copy(err, &stream->failure);
}

static struct stream_part *part_for(h5writer_stream *stream, const h5writer_dataset *dataset)
{
    vec_foreach (part, &stream->parts)
        if (part->cutter.dataset == dataset)
            return part;
    struct stream_part part = {0};
    cutter_init(&part.cutter, dataset, stream->commit.upload);
    vec_push(&stream->parts, part);
    return &stream->parts.items[stream->parts.count - 1];
}

int stream_write(h5writer_stream *stream, const h5writer_dataset *dataset, const void *data,
                 size_t size, struct error *err)
{
    if (check_alive(stream, err) != 0)
        return -1;
    if (put_check_dataset(stream->store, dataset, &stream->failure) == 0) {
        struct stream_part *part = part_for(stream, dataset);
        part->size += size;
        if (divide_up(part->size, dataset->row_size) > dataset->chunk_rows)
            dataset_count_rows(dataset, part->size, &(uint64_t){0}, &stream->failure);
        else if (size > 0)
            cutter_write(&part->cutter, stream->store->link, data, size, false);
    }
    client_poll(stream->store);
    return check_alive(stream, err);
}

static void stream_free(h5writer_stream *stream)
{
    vec_foreach (part, &stream->parts)
        cutter_clear(&part->cutter);
    vec_free(&stream->parts);
    free(stream->commit.parts);
    error_clear(&stream->failure);
    json_decref(stream->request.reply);
    free(stream);
}

void h5writer_stream_discard(h5writer_stream *stream)
{
    if (stream == NULL)
        return;
    struct error ignored = {0}; /* the upload also ends with its connection */
    if (is_connected(stream))
        client_call(
            stream->store,
            json_pack("{ss sI}", "op", "discard", "upload", (json_int_t)stream->commit.upload),
            NULL, &ignored);
    error_clear(&ignored);
    stream_free(stream);
}

/* On a later connection this asks for the first result, and is refused if there was none. */
static void send_commit(h5writer *store, const struct request *request)
{
    struct commit commit = ((const h5writer_stream *)request)->commit;
    commit.floor = store->floor;
    frame_add_commit(link_output(store->link), request->id, &commit);
}

static int end_parts(h5writer_stream *stream, struct error *err)
{
    struct commit *commit = &stream->commit;
    if (stream->parts.count == 0)
        return error_set(err, ERROR_USAGE, "nothing was written to the stream");
    commit->parts = memory_zeroed(stream->parts.count * sizeof *commit->parts);
    bool empty = true;
    vec_foreach (part, &stream->parts) {
        struct commit_part *entry = &commit->parts[commit->part_count++];
        entry->dataset = part->cutter.dataset->id;
        if (dataset_count_rows(part->cutter.dataset, part->size, &entry->rows, err) != 0)
            return -1;
        cutter_write(&part->cutter, stream->store->link, "", 0, true);
        empty = empty && part->size == 0;
    }
    if (empty)
        commit->upload = 0;
    return 0;
}

int stream_commit(h5writer_stream *stream, struct error *err)
{
    if (check_alive(stream, err) != 0 || end_parts(stream, err) != 0) {
        h5writer_stream_discard(stream);
        return -1;
    }
    stream->request.send = send_commit;
    client_send(stream->store, &stream->request);
    int result = client_wait(stream->store, &stream->request, err);
    if (result != 0 && !is_connected(stream) && err->code != ERROR_UNKNOWN &&
        err->code != ERROR_STORAGE)
        report_loss(stream, err);
    stream_free(stream);
    return result;
}

h5writer_result h5writer_stream_begin(h5writer *store, uint64_t chunk, unsigned flags,
                                      h5writer_stream **stream)
{
    struct error err = {0};
    *stream = NULL;
    return client_result(stream_begin(store, chunk, flags, stream, &err), &err);
}

h5writer_result h5writer_stream_write(h5writer_stream *stream, const h5writer_dataset *dataset,
                                      const void *data, size_t size)
{
    struct error err = {0};
    return client_result(stream_write(stream, dataset, data, size, &err), &err);
}

h5writer_result h5writer_stream_commit(h5writer_stream *stream)
{
    struct error err = {0};
    return client_result(stream_commit(stream, &err), &err);
}
