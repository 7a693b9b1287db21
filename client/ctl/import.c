#include "base/hash.h"
#include "base/ranges.h"
#include "base/text.h"
#include "client/c/cutter.h"
#include "client/c/define.h"
#include "client/c/put.h"
#include "client/c/stream.h"
#include "client/ctl/longdouble.h"
#include "client/ctl/output.h"
#include "client/ctl/progress.h"
#include "client/ctl/reply.h"
#include "client/ctl/session.h"
#include "client/ctl/source.h"

#include <inttypes.h>

/* Rows are grouped to make at most this many chunks. Going by the count of rows alone lets arrays
 * of one length share a store, whatever their width. */
#define MOST_CHUNKS (128 * KIB)
/* A chunk over this size is streamed. */
#define PIECE_SIZE (4 * MIB)

struct import {
    const char *name;
    bool shorten; /* the dataset is to end where a cut file does */
    struct source *source;
    const struct source_array *array; /* the source's */
    h5writer *client;
    h5writer_dataset *dataset;
    uint64_t length;   /* of the dataset's axis 0 */
    uint64_t kept;     /* rows that were there already */
    uint64_t imported; /* rows */
    uint64_t bytes_done;
    struct progress *progress;
    struct buffer piece;
};

static uint64_t declared_rows(const struct import *import)
{
    return import->array->header.rank > 0 ? import->array->header.shape[0] : 1;
}

static json_t *existing_description(struct import *import)
{
    struct error absent = {0};
    json_t *reply = NULL;
    client_call(import->client, json_pack("{ss ss}", "op", "describe", "name", import->name),
                &reply, &absent);
    json_t *description = json_incref(json_array_get(json_object_get(reply, "datasets"), 0));
    error_clear(&absent);
    json_decref(reply);
    return description;
}

/* A scalar, or an array without elements, has no chunks. */
static int import_whole(struct import *import, const json_t *existing, struct error *err)
{
    const struct npy_header *header = &import->array->header;
    if (import->array->whole_rows < declared_rows(import))
        return error_set(err, ERROR_REFUSED, "%s is cut short within its only element",
                         import->array->path);
    if (header->data_size > PIECE_SIZE)
        return error_set(err, ERROR_LIMIT, "%s is one element of over %s", import->array->path,
                         text_size(PIECE_SIZE).text);
    if (header->data_size > 0 &&
        source_read(import->source, 0, header->data_size, &import->piece, err) != 0)
        return -1;
    json_t *value = json_pack("{sO so so}", "type", header->type, "shape",
                              text_shape_json(header->shape, header->rank), "data",
                              text_base64_json(import->piece.items, import->piece.count));
    import->length = declared_rows(import);
    if (existing != NULL) {
        json_t *stored = json_object_get(existing, "value");
        json_object_del(stored, "long_double");
        bool same = json_equal(stored, value);
        json_decref(value);
        import->kept = import->length;
        return same ? 0
                    : error_set(err, ERROR_MISMATCH, "\"%s\" exists. Give another --dataset",
                                import->name);
    }
    import->imported = import->length;
    value_note_long_double(value, header->type);
    return client_call(import->client,
                       json_pack("{ss s{ss ss so}}", "op", "whole", "dataset", "name", import->name,
                                 "rows", "whole", "value", value),
                       NULL, err);
}

/* The rows in a chunk of any dataset that is as long as ours will be, or 0 if there is none. */
static uint64_t neighbour_chunk_rows(const json_t *datasets, uint64_t length)
{
    for (size_t i = 0; i < json_array_size(datasets); i++) {
        const json_t *dataset = json_array_get(datasets, i);
        const json_t *rows = json_object_get(dataset, "rows");
        if (!json_is_string(rows) && reply_count(dataset, "length") == length)
            return json_is_integer(rows) ? (uint64_t)json_integer_value(rows) : 1;
    }
    return 0;
}

/* Chunks line up with those that the store has. In a new run they end where a cut file does, if a
 * size nearby allows it. */
static int choose_chunk_rows(struct import *import, uint64_t *rows, struct error *err)
{
    json_t *reply = NULL;
    if (client_call(import->client, json_pack("{ss}", "op", "describe"), &reply, err) != 0)
        return -1;
    *rows = neighbour_chunk_rows(json_object_get(reply, "datasets"), import->length);
    json_decref(reply);
    if (*rows > 0)
        return 0;
    if (client_call(import->client, json_pack("{ss}", "op", "status"), &reply, err) != 0)
        return -1;
    *rows = 1;
    if (reply_count(reply, "total") != import->length)
        *rows = divide_up(import->length, MOST_CHUNKS);
    json_decref(reply);
    uint64_t whole = import->array->whole_rows;
    for (uint64_t fewer = *rows; whole < import->length && fewer > *rows / 16; fewer--)
        if (whole % fewer == 0) {
            *rows = fewer;
            break;
        }
    return 0;
}

static int require_dataset(struct import *import, const json_t *existing, uint64_t rows,
                           struct error *err)
{
    struct npy_header header = import->array->header;
    uint64_t whole = import->array->whole_rows;
    if (import->shorten && whole == 0)
        return error_set(err, ERROR_REFUSED, "%s has no whole row, so --shorten leaves nothing",
                         import->array->path);
    bool was_shortened = whole > 0 && reply_count(existing, "length") == whole;
    if (import->shorten || was_shortened)
        header.shape[0] = whole;
    import->length = header.shape[0];
    if (rows == 0 && existing != NULL)
        rows = MAX(reply_count(existing, "rows"), 1);
    else if (rows == 0 && choose_chunk_rows(import, &rows, err) != 0)
        return -1;
    bool counted = rows > 1 || json_is_integer(json_object_get(existing, "rows"));
    json_t *definition = json_pack("{ss sO so so}", "name", import->name, "type", header.type,
                                   "shape", text_shape_json(header.shape, header.rank), "rows",
                                   counted ? json_integer((json_int_t)rows) : json_null());
    value_note_long_double(definition, header.type);
    if (define_dataset(import->client, definition, &import->dataset, err) == 0)
        return 0;
    if (existing == NULL || err->code != ERROR_MISMATCH)
        return -1;
    if (reply_count(peer_welcome(client_peer(import->client)), "revision") > 0)
        return error_advise(err, "For other data, give another --dataset or --store");
    /* An earlier daemon's own words would advise overwrite=True. */
    return error_set(err, ERROR_MISMATCH,
                     "\"%s\" exists with another dtype, shape or --rows than this import of %s. "
                     "Give another --dataset or --store",
                     import->name, import->array->path);
}

static struct range rows_of(const struct import *import, struct range chunks)
{
    uint64_t rows = import->dataset->chunk_rows;
    return (struct range){chunks.start * rows, MIN(chunks.stop * rows, import->length)};
}

static struct range bytes_of(const struct import *import, uint64_t chunk)
{
    struct range rows = rows_of(import, (struct range){chunk, chunk + 1});
    return (struct range){rows.start * import->array->row_size,
                          rows.stop * import->array->row_size};
}

/* The hash that the store has of the first `*size` bytes of a chunk, if it has one. */
static const char *leading_hash(const h5writer_dataset *dataset, const json_t *located,
                                uint64_t *size)
{
    if (!cutter_keeps_order(dataset))
        return NULL;
    if (dataset->shared)
        return json_string_value(json_array_get(located, 2));
    const json_t *tile = json_array_get(json_array_get(located, 3), 0);
    uint64_t tile_size = (uint64_t)json_integer_value(json_array_get(tile, 1));
    bool plain = json_array_size(json_object_get(dataset->description, "filters")) == 0;
    if (!plain || tile_size > *size)
        return NULL;
    *size = tile_size;
    return json_string_value(json_array_get(tile, 3));
}

static int hash_source(struct import *import, struct range bytes, uint64_t *hash, struct error *err)
{
    XXH3_state_t *hasher = hash_begin();
    int result = 0;
    for (uint64_t at = bytes.start; at < bytes.stop && result == 0; at += PIECE_SIZE) {
        uint64_t size = MIN(PIECE_SIZE, bytes.stop - at);
        result = source_read(import->source, at, size, &import->piece, err);
        if (result == 0)
            XXH3_64bits_update(hasher, import->piece.items, size);
    }
    *hash = hash_end(hasher);
    return result;
}

/* Guards against going on with another file of the same shape. Sets `*compared` if it could. */
static int check_same_source(struct import *import, uint64_t chunk, bool *compared,
                             struct error *err)
{
    struct range bytes = bytes_of(import, chunk);
    json_t *reply = NULL;
    if (client_call(import->client,
                    json_pack("{ss sI sI si}", "op", "locate", "dataset",
                              (json_int_t)import->dataset->id, "chunk", (json_int_t)chunk, "count",
                              1),
                    &reply, err) != 0)
        return -1;
    uint64_t size = range_size(bytes);
    uint64_t stored = 0;
    const json_t *located = json_array_get(json_object_get(reply, "chunks"), 0);
    bool known = text_parse_hex(leading_hash(import->dataset, located, &size), &stored);
    json_decref(reply);
    if (!known)
        return 0;
    uint64_t hash = 0;
    if (hash_source(import, (struct range){bytes.start, bytes.start + size}, &hash, err) != 0)
        return -1;
    *compared = true;
    if (hash == stored)
        return 0;
    return error_set(err, ERROR_MISMATCH,
                     "chunk %" PRIu64 " of \"%s\" holds other data than %s. Give another --dataset",
                     chunk, import->name, import->array->path);
}

static int check_kept(struct import *import, const struct ranges *kept, struct error *err)
{
    bool compared = false;
    if (check_same_source(import, kept->items[0].start, &compared, err) != 0 ||
        check_same_source(import, ranges_end(kept) - 1, &compared, err) != 0)
        return -1;
    if (!compared)
        output_note(
            "\"%s\" has chunks already, in a form that cannot be compared with %s. They are "
            "kept. If they came from another file, give another --dataset.",
            import->name, import->array->path);
    return 0;
}

static int find_work(struct import *import, struct ranges *missing, struct error *err)
{
    uint64_t rows = import->dataset->chunk_rows;
    uint64_t whole = import->array->whole_rows;
    uint64_t end = whole >= import->length ? divide_up(import->length, rows) : whole / rows;
    json_t *reply = NULL;
    if (client_call(
            import->client,
            json_pack("{ss sI}", "op", "chunks", "dataset", (json_int_t)import->dataset->id),
            &reply, err) != 0)
        return -1;
    struct ranges committed = reply_set(reply, "committed");
    json_decref(reply);
    vec_foreach (chunks, &committed)
        import->kept += range_size(rows_of(import, *chunks));
    ranges_remove(&committed, (struct range){end, UINT64_MAX});
    *missing = ranges_gaps(&committed, (struct range){0, end});
    int result = committed.count > 0 ? check_kept(import, &committed, err) : 0;
    vec_free(&committed);
    return result;
}

static int read_piece(struct import *import, uint64_t offset, uint64_t size, struct error *err)
{
    progress_show(import->progress, import->bytes_done,
                  import->array->whole_rows * import->array->row_size);
    import->bytes_done += size;
    return source_read(import->source, offset, size, &import->piece, err);
}

static int send_chunk(struct import *import, uint64_t chunk, struct error *err)
{
    h5writer *client = import->client;
    const struct buffer *piece = &import->piece;
    struct range bytes = bytes_of(import, chunk);
    if (range_size(bytes) <= PIECE_SIZE) {
        if (read_piece(import, bytes.start, range_size(bytes), err) != 0)
            return -1;
        h5writer_array array = {import->dataset, piece->items, piece->count};
        return put_submit(client, chunk, &array, 1, 0, err);
    }
    h5writer_stream *stream = NULL;
    if (stream_begin(client, chunk, 0, &stream, err) != 0)
        return -1;
    for (uint64_t at = bytes.start; at < bytes.stop; at += PIECE_SIZE)
        if (read_piece(import, at, MIN(PIECE_SIZE, bytes.stop - at), err) != 0 ||
            stream_write(stream, import->dataset, piece->items, piece->count, err) != 0) {
            h5writer_stream_discard(stream);
            return -1;
        }
    return stream_commit(stream, err);
}

static int send_missing(struct import *import, struct error *err)
{
    struct ranges missing = {0};
    int result = find_work(import, &missing, err);
    if (result != 0) {
        vec_free(&missing);
        return -1;
    }
    import->bytes_done = import->kept * import->array->row_size;
    vec_foreach (chunks, &missing) {
        for (uint64_t chunk = chunks->start; chunk < chunks->stop && result == 0; chunk++)
            result = send_chunk(import, chunk, err);
        import->imported += range_size(rows_of(import, *chunks));
    }
    vec_free(&missing);
    if (result == 0)
        result = client_drain(import->client, err);
    progress_end(import->progress);
    return result == 0 ? 0 : error_advise(err, "The same command goes on from where this stopped");
}

static int import_into(struct import *import, uint64_t rows, struct error *err)
{
    const struct npy_header *header = &import->array->header;
    json_t *existing = existing_description(import);
    int result = 0;
    if (header->rank == 0 || header->data_size == 0)
        result = import_whole(import, existing, err);
    else if (require_dataset(import, existing, rows, err) != 0)
        result = -1;
    else
        result = send_missing(import, err);
    json_decref(existing);
    if (result != 0)
        return -1;
    return client_call(import->client, json_pack("{ss}", "op", "flush"), NULL, err);
}

static void note_cut(const struct import *import, uint64_t present)
{
    uint64_t declared = declared_rows(import);
    uint64_t whole = import->array->whole_rows;
    output_note("%s was cut short: %" PRIu64 " of its %" PRIu64 " rows %s missing. %s",
                import->array->path, declared - present, declared,
                declared - present == 1 ? "is" : "are",
                import->length < declared
                    ? "The dataset ends at the last whole row."
                    : "The store lists the gap, and an import of the whole file fills it.");
    if (present < whole)
        output_note("That includes %" PRIu64 " whole row%s in the same chunk as the cut. If there "
                    "is no whole file, import into another store with --shorten to keep every row.",
                    whole - present, output_plural(whole - present));
}

static void report(const struct import *import, bool json)
{
    uint64_t declared = declared_rows(import);
    uint64_t present = import->kept + import->imported;
    uint64_t chunk_rows = import->dataset != NULL ? import->dataset->chunk_rows : 0;
    if (present < declared)
        note_cut(import, present);
    if (json) {
        json_t *result = json_pack(
            "{ss sI sI sI sI sI}", "dataset", import->name, "rows", (json_int_t)declared,
            "imported", (json_int_t)import->imported, "kept", (json_int_t)import->kept,
            "missing_rows", (json_int_t)(declared - present), "chunk_rows", (json_int_t)chunk_rows);
        output_json(result);
        json_decref(result);
        return;
    }
    output_line("Imported %" PRIu64 " row%s (%s) into \"%s\", which now has %" PRIu64 " of %" PRIu64
                ".",
                import->imported, output_plural(import->imported),
                text_size(import->imported * import->array->row_size).text, import->name, present,
                declared);
    if (chunk_rows > 1)
        output_line("A chunk is %" PRIu64 " rows.", chunk_rows);
}

/* Nothing in the file is passed over, unless --array says which part is wanted. */
static int check_end(const struct source_array *array, struct error *err)
{
    if (array->array_follows)
        return error_set(err, ERROR_REFUSED,
                         "%s holds further arrays after the first. Import each into a dataset of "
                         "its own, with --array 0, --array 1 and so on",
                         array->path);
    if (array->bytes_after >= MAX(array->row_size, 1))
        return error_set(err, ERROR_REFUSED,
                         "%s has %s after the end of its array, which may be rows that its header "
                         "does not count. To import the array without them, give --array 0",
                         array->path, text_size(array->bytes_after).text);
    if (array->bytes_after > 0)
        output_note("%s has %s after the end of its array. That is less than a row, and is left "
                    "out.",
                    array->path, text_size(array->bytes_after).text);
    return 0;
}

static int open_source(const struct invocation *call, struct import *import, struct error *err)
{
    uint64_t number = 0;
    if (option_number(call, "array", &number, err) != 0 ||
        source_open(call->operands.items[0], number, &import->source, err) != 0)
        return -1;
    const struct source_array *array = import->array = source_array(import->source);
    if (!option_given(call, "array") && check_end(array, err) != 0)
        return -1;
    const char *code = json_string_value(array->header.type);
    if (code != NULL && strcmp(code, "|V2") == 0)
        output_note("%s holds opaque pairs of bytes. If they are bfloat16 that numpy.load has "
                    "read, save array.view(ml_dtypes.bfloat16) and import that.",
                    array->path);
    return longdouble_check_source(import->source, err);
}

static int run(const struct invocation *call, struct error *err)
{
    struct import import = {.name = option_text(call, "dataset"),
                            .shorten = option_given(call, "shorten")};
    uint64_t rows = 0;
    if (import.name == NULL)
        return error_set(err, ERROR_USAGE, "import needs --dataset NAME");
    if (option_number(call, "rows", &rows, err) != 0)
        return -1;
    if (option_given(call, "rows") && rows == 0)
        return error_set(err, ERROR_USAGE, "--rows must be at least 1");
    import.progress = progress_new();
    int result = open_source(call, &import, err);
    if (result == 0)
        result = session_open(call, NULL, SESSION_CREATE, &import.client, err);
    if (result == 0)
        result = import_into(&import, rows, err);
    if (result == 0)
        report(&import, call->json);
    session_close(import.client);
    source_close(import.source);
    free(import.progress);
    vec_free(&import.piece);
    return result;
}

const struct command import_command = {
    .name = "import",
    .operands = "SOURCE",
    .summary = "Stream a .npy file into a store, resumably",
    .details =
        "It creates the store if need be, and keeps the array's type and byte order. After an "
        "interruption, the same command sends only what is missing. From a file that was "
        "cut short it keeps every whole chunk and lists the rest as missing, and an import of the "
        "whole file fills the gap.",
    .options =
        (const struct command_option[]){
            {"dataset", "NAME", "The dataset to fill. Required.", false},
            {"rows", "N", "Rows in a chunk. By default 1, or as many as keep the chunks to 131072.",
             false},
            {"array", "N", "Which array to take from a file that holds several, from 0.", false},
            {"shorten", NULL,
             "End the dataset at the last whole row of a cut file. Nothing can follow.", false},
            {0},
        },
    .uses_daemon = true,
    .run = run,
};
