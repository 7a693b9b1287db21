#include "client/c/stream.h"

#include "client/c/cutter.h"
#include "client/c/put.h"
#include "client/c/result.h"

#include <inttypes.h>

struct stream_part {
    const h5writer_dataset *dataset;
    struct cutter *cutter;
    uint64_t size;
};

struct h5writer_stream {
    struct client_request request;
    h5writer *store;
    struct client_upload upload;
    struct commit commit;
    VEC(struct stream_part) parts;
    struct error failure;
};

int stream_begin(h5writer *store, uint64_t chunk, unsigned flags, h5writer_stream **stream,
                 struct error *err)
{
    struct client_upload upload;
    if (put_check_flags(flags, err) != 0 || client_begin_upload(store, &upload, err) != 0)
        return -1;
    *stream = memory_zeroed(sizeof **stream);
    (*stream)->store = store;
    (*stream)->upload = upload;
    (*stream)->commit = (struct commit){.upload = upload.id, .chunk = chunk, .flags = flags};
    return 0;
}

/* NULL once the stream's connection is lost. */
static struct channel *channel_of(const h5writer_stream *stream)
{
    return client_upload_channel(stream->store, stream->upload);
}

static int report_loss(const h5writer_stream *stream, struct error *err)
{
    return error_set(err, ERROR_UNAVAILABLE,
                     "%s: the connection was lost while chunk %" PRIu64
                     " was streamed. It was not stored: begin it again",
                     peer_label(client_peer(stream->store)), stream->commit.chunk);
}

static int check_alive(h5writer_stream *stream, struct error *err)
{
    if (stream->failure.code == ERROR_NONE && channel_of(stream) == NULL)
        report_loss(stream, &stream->failure);
    return stream->failure.code == ERROR_NONE ? 0 : error_copy(err, &stream->failure);
}

static struct stream_part *part_for(h5writer_stream *stream, const h5writer_dataset *dataset)
{
    vec_foreach (part, &stream->parts)
        if (part->dataset == dataset)
            return part;
    vec_push(&stream->parts,
             (struct stream_part){dataset, cutter_new(dataset, stream->upload.id), 0});
    return &stream->parts.items[stream->parts.count - 1];
}

int stream_write(h5writer_stream *stream, const h5writer_dataset *dataset, const void *data,
                 size_t size, struct error *err)
{
    if (check_alive(stream, err) != 0)
        return -1;
    if (dataset_check_owner(dataset, stream->store, &stream->failure) == 0) {
        struct stream_part *part = part_for(stream, dataset);
        part->size += size;
        if (divide_up(part->size, dataset->row_size) > dataset->chunk_rows)
            dataset_count_rows(dataset, part->size, &(uint64_t){0}, &stream->failure);
        else if (size > 0)
            cutter_write(part->cutter, channel_of(stream), data, size, false);
    }
    client_poll(stream->store);
    return check_alive(stream, err);
}

static void stream_free(h5writer_stream *stream)
{
    vec_foreach (part, &stream->parts)
        cutter_free(part->cutter);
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
    if (channel_of(stream) != NULL)
        client_call(
            stream->store,
            json_pack("{ss sI}", "op", "discard", "upload", (json_int_t)stream->commit.upload),
            NULL, &ignored);
    error_clear(&ignored);
    stream_free(stream);
}

/* On a later connection this asks for the first result, and is refused if there was none. */
static void send_commit(const struct client_request *request, struct channel *channel,
                        uint64_t floor)
{
    struct commit commit = ((const h5writer_stream *)request)->commit;
    commit.floor = floor;
    frame_add_commit(channel_output(channel), request->id, &commit);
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
        entry->dataset = part->dataset->id;
        if (dataset_count_rows(part->dataset, part->size, &entry->rows, err) != 0)
            return -1;
        cutter_write(part->cutter, channel_of(stream), "", 0, true);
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
    if (result != 0 && channel_of(stream) == NULL && err->code != ERROR_UNKNOWN &&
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
