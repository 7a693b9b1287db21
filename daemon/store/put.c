/* A commit of one chunk: all of its parts are checked before any is stored. */
#include "daemon/store/requests.h"

#include "base/endian.h"
#include "base/text.h"
#include "daemon/store/part.h"

#include <inttypes.h>

struct span {
    char bytes[2 * sizeof(int64_t)];
    struct stored_piece piece;
};

struct put {
    uint64_t chunk;
    VEC(struct part) parts; /* the client's by rising id, and then the spans of its ragged ones */
    size_t sent;            /* how many are the client's */
    struct span *spans;
};

static int compare_parts(const void *a, const void *b)
{
    uint32_t x = ((const struct commit_part *)a)->dataset;
    uint32_t y = ((const struct commit_part *)b)->dataset;
    return (x > y) - (x < y);
}

static int add_part(struct store *store, struct put *put, struct commit_part sent, uint64_t total,
                    struct error *err)
{
    struct dataset *dataset = catalog_dataset(store->catalog, sent.dataset);
    if (dataset == NULL)
        return error_set(err, ERROR_NOT_FOUND, "one of its datasets was deleted");
    const struct schema *schema = dataset->schema;
    if (put->parts.count > 0 && put->parts.items[put->parts.count - 1].dataset == dataset)
        error_format(err, ERROR_MISMATCH, "it is named twice");
    else if (schema->spans)
        error_format(err, ERROR_MISMATCH, "the daemon writes it, for its ragged dataset");
    else if (!dataset_has_chunks(dataset))
        error_format(err, ERROR_MISMATCH, "it is a whole array, which has no chunks");
    else if (dataset_check_rows(dataset, put->chunk, sent.rows, err) == 0 && schema->grows &&
             sent.rows < schema->chunk_rows && total != TOTAL_UNKNOWN && put->chunk + 1 < total)
        error_format(err, ERROR_MISMATCH,
                     "only the last chunk may be short. Pass pad=True to fill it up");
    if (err->code != ERROR_NONE)
        return error_wrap(err, "dataset \"%s\"", schema->name);
    vec_push(&put->parts, (struct part){.dataset = dataset,
                                        .slot = dataset_place(dataset, put->chunk, sent.rows)});
    return 0;
}

static int add_parts(struct store *store, struct put *put, struct commit *commit, struct error *err)
{
    uint64_t total = catalog_total(store->catalog);
    if (commit->part_count == 0)
        return error_set(err, ERROR_MISMATCH, "it has no arrays");
    if (total != TOTAL_UNKNOWN && put->chunk >= total)
        return error_set(err, ERROR_MISMATCH,
                         "it is out of range, since the run has %" PRIu64 " chunks, from 0", total);
    qsort(commit->parts, commit->part_count, sizeof *commit->parts, compare_parts);
    for (uint32_t i = 0; i < commit->part_count; i++)
        if (add_part(store, put, commit->parts[i], total, err) != 0)
            return -1;
    put->sent = put->parts.count;
    return 0;
}

static int hand_out_pieces(struct put *put, const struct request *request, struct error *err)
{
    if (request->upload == NULL)
        return 0;
    const struct commit *commit = &request->commit;
    vec_foreach (piece, &request->upload->pieces) {
        const struct commit_part *sent =
            bsearch(&(struct commit_part){.dataset = piece->label.dataset}, commit->parts,
                    commit->part_count, sizeof *commit->parts, compare_parts);
        if (sent == NULL)
            return error_set(err, ERROR_MISMATCH, "a piece is of a dataset that it does not name");
        vec_push(&put->parts.items[sent - commit->parts].pieces, piece);
    }
    return 0;
}

static int add_spans(struct store *store, struct put *put, struct error *err)
{
    for (size_t i = 0; i < put->sent; i++) {
        struct dataset *spans = catalog_spans_of(store->catalog, put->parts.items[i].dataset);
        if (spans == NULL)
            continue;
        if (dataset_check_rows(spans, put->chunk, 1, err) != 0)
            return -1;
        if (put->spans == NULL)
            put->spans = memory_zeroed(put->sent * sizeof *put->spans);
        struct span *span = &put->spans[i];
        struct range rows = slot_rows(&put->parts.items[i].slot);
        store64(span->bytes, rows.start);
        store64(span->bytes + sizeof(int64_t), rows.stop);
        span->piece = (struct stored_piece){.size = sizeof span->bytes,
                                            .hash = XXH3_64bits(span->bytes, sizeof span->bytes),
                                            .memory = span->bytes};
        struct part part = {.dataset = spans, .slot = dataset_place(spans, put->chunk, 1)};
        vec_push(&part.pieces, &span->piece);
        vec_push(&put->parts, part);
    }
    return 0;
}

/* I5: a chunk that is complete, or once was, takes its own bytes again and no others. Sets
 * `*is_repeat` if the put has nothing else. */
static int check_protected(const struct catalog *catalog, const struct put *put, bool *is_repeat,
                           struct error *err)
{
    bool complete = dataset_chunk(put->parts.items[0].dataset, put->chunk) != NULL &&
                    catalog_chunk_is_complete(catalog, put->chunk);
    *is_repeat = true;
    for (size_t i = 0; i < put->sent; i++) {
        const struct part *part = &put->parts.items[i];
        const struct slot *stored = dataset_chunk(part->dataset, put->chunk);
        if (stored == NULL ||
            !(complete || ranges_contain(&part->dataset->once_complete, put->chunk))) {
            *is_repeat = false;
            continue;
        }
        bool unchecked = (stored->flags & SLOT_UNCHECKED) != 0;
        if (unchecked || stored->rows != part->slot.rows || stored->digest != part->slot.digest)
            return error_set(
                err, ERROR_CONFLICT, "it %s, with %s in \"%s\". %s replace=True to replace it",
                complete ? "is already complete" : "was complete before another dataset was added",
                unchecked ? "adopted values that have no checksum yet" : "other values",
                part->dataset->schema->name, complete ? "Pass" : "Leave that dataset out, or pass");
    }
    return 0;
}

/* Shared tiles are written with the group, when it is too late to reject the put. */
static int check_room_for_tiles(struct store *store, const struct put *put, struct error *err)
{
    if (!store->cannot_reserve)
        return 0;
    uint64_t size = ranges_size(&store->group.new_tiles);
    vec_foreach (part, &put->parts)
        size += part->moves.count * part->dataset->schema->tile_size;
    return room_check(store, size + ROOM_MARGIN, err);
}

static int store_parts(struct store *store, struct put *put, struct error *err)
{
    uint64_t record_size = 0;
    vec_foreach (part, &put->parts)
        record_size += part_record_size(part);
    if (commit_prepare(store, record_size, false, err) != 0)
        return -1;
    vec_foreach (part, &put->parts)
        if (part_prepare(store, part, err) != 0)
            return -1;
    if (check_room_for_tiles(store, put, err) != 0)
        return -1;
    store->catalog->commit++;
    vec_foreach (part, &put->parts)
        if (part_store(store, part, put->chunk, err) != 0)
            return -1;
    commit_release(store);
    return 0;
}

static int commit_chunk(struct store *store, struct request *request, struct put *put,
                        struct error *err)
{
    if (request_check_epoch(store, request, err) != 0 ||
        add_parts(store, put, &request->commit, err) != 0 ||
        upload_check(request->upload, err) != 0 || hand_out_pieces(put, request, err) != 0 ||
        add_spans(store, put, err) != 0)
        return -1;
    vec_foreach (part, &put->parts)
        if (part_check(store, part, err) != 0)
            return error_wrap(err, "dataset \"%s\"", part->dataset->schema->name);
    bool is_repeat = false;
    if ((request->commit.flags & COMMIT_REPLACE) == 0 &&
        check_protected(store->catalog, put, &is_repeat, err) != 0)
        return -1;
    return is_repeat ? commit_prepare(store, 0, false, err) : store_parts(store, put, err);
}

static void explain_no_space(struct store *store, const struct request *request, uint64_t chunk,
                             struct error *err)
{
    struct io_disk disk = {0};
    (void)store->io->stat_disk(store->io, store->data.fd, &disk);
    struct ranges complete = catalog_complete_chunks(store->catalog);
    char *safe = ranges_text(&complete);
    error_format(err, ERROR_NO_SPACE,
                 "no space for chunk %" PRIu64 " (needs %s, %s free). Safe chunks: %s. %s, and "
                 "send it again",
                 chunk, text_size(request->upload != NULL ? request->upload->size : 0).text,
                 text_size(disk.free_bytes).text, safe, err->message);
    free(safe);
    vec_free(&complete);
}

static void count_rejection(struct store *store, const struct commit *commit)
{
    store->counted.rejections++;
    for (uint32_t i = 0; i < commit->part_count; i++) {
        struct dataset *dataset = catalog_dataset(store->catalog, commit->parts[i].dataset);
        if (dataset != NULL)
            dataset->counted.rejections++;
    }
}

int serve_commit(struct store *store, struct request *request, struct error *err)
{
    bool appends = (request->commit.flags & COMMIT_APPEND) != 0;
    struct put put = {.chunk = appends ? catalog_chunk_end(store->catalog) : request->commit.chunk};
    int result = commit_chunk(store, request, &put, err);
    vec_foreach (part, &put.parts)
        part_free(store, part);
    vec_free(&put.parts);
    free(put.spans);
    request->chunk = put.chunk;
    if (result == 0)
        return 0;
    count_rejection(store, &request->commit);
    if (err->code != ERROR_NO_SPACE)
        return error_wrap(err, "chunk %" PRIu64, put.chunk);
    explain_no_space(store, request, put.chunk, err);
    return -1;
}
