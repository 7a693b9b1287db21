#include "daemon/store/put.h"

#include "base/endian.h"
#include "base/hash.h"
#include "daemon/catalog/remedy.h"
#include "daemon/store/part.h"

#include <inttypes.h>

struct span {
    char bytes[2 * sizeof(int64_t)];
    struct stored_piece piece;
};

struct put {
    struct committer *committer;
    const struct catalog *catalog;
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

static int check_rows(const struct put *put, const struct dataset *dataset, uint64_t rows,
                      uint64_t total, struct error *err)
{
    const struct schema *schema = dataset->schema;
    if (put->parts.count > 0 && put->parts.items[put->parts.count - 1].dataset == dataset)
        return error_set(err, ERROR_MISMATCH, "it is named twice");
    if (schema->spans)
        return error_set(err, ERROR_MISMATCH, "the daemon writes it, for its ragged dataset");
    if (!dataset_has_chunks(dataset))
        return error_set(err, ERROR_MISMATCH, "it is a whole array, which has no chunks");
    if (dataset_check_rows(dataset, put->chunk, rows, err) != 0)
        return -1;
    bool is_short = schema->grows && rows < schema->chunk_rows;
    if (is_short && total != TOTAL_UNKNOWN && put->chunk + 1 < total) {
        error_format(err, ERROR_MISMATCH, "only the last chunk may be short");
        return remedy_set(err, REMEDY_PAD);
    }
    return 0;
}

static int add_part(struct put *put, struct commit_part sent, uint64_t total, struct error *err)
{
    struct dataset *dataset = catalog_dataset(put->catalog, sent.dataset);
    if (dataset == NULL)
        return error_set(err, ERROR_NOT_FOUND, "one of its datasets was deleted");
    if (check_rows(put, dataset, sent.rows, total, err) != 0)
        return error_wrap(err, "dataset \"%s\"", dataset->schema->name);
    vec_push(&put->parts, (struct part){.dataset = dataset,
                                        .slot = dataset_place(dataset, put->chunk, sent.rows)});
    return 0;
}

static int add_parts(struct put *put, struct commit *commit, struct error *err)
{
    uint64_t total = catalog_total(put->catalog);
    if (commit->part_count == 0)
        return error_set(err, ERROR_MISMATCH, "it has no arrays");
    if (total != TOTAL_UNKNOWN && put->chunk >= total)
        return error_set(err, ERROR_MISMATCH,
                         "it is out of range, since the run has %" PRIu64
                         " chunks, numbered from 0. For more, resize the run",
                         total);
    qsort(commit->parts, commit->part_count, sizeof *commit->parts, compare_parts);
    for (uint32_t i = 0; i < commit->part_count; i++)
        if (add_part(put, commit->parts[i], total, err) != 0)
            return -1;
    put->sent = put->parts.count;
    return 0;
}

static int hand_out_pieces(struct put *put, const struct commit *commit, struct upload *upload,
                           struct error *err)
{
    struct stored_piece *piece;
    for (size_t i = 0; (piece = upload_piece(upload, i)) != NULL; i++) {
        const struct commit_part *sent =
            bsearch(&(struct commit_part){.dataset = piece->label.dataset}, commit->parts,
                    commit->part_count, sizeof *commit->parts, compare_parts);
        if (sent == NULL)
            return error_set(err, ERROR_MISMATCH, "a piece is of a dataset that it does not name");
        vec_push(&put->parts.items[sent - commit->parts].pieces, piece);
    }
    return 0;
}

static int add_spans(struct put *put, struct error *err)
{
    for (size_t i = 0; i < put->sent; i++) {
        struct dataset *spans = catalog_spans_of(put->catalog, put->parts.items[i].dataset);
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
static int check_protected(const struct put *put, bool *is_repeat, struct error *err)
{
    bool complete = dataset_chunk(put->parts.items[0].dataset, put->chunk) != NULL &&
                    catalog_chunk_is_complete(put->catalog, put->chunk);
    *is_repeat = true;
    for (size_t i = 0; i < put->sent; i++) {
        const struct part *part = &put->parts.items[i];
        const struct slot *stored = dataset_chunk(part->dataset, put->chunk);
        if (stored == NULL ||
            !(complete || paged_ranges_contain(&part->dataset->once_complete, put->chunk))) {
            *is_repeat = false;
            continue;
        }
        bool unchecked = (stored->flags & SLOT_UNCHECKED) != 0;
        if (!unchecked && stored->rows == part->slot.rows && stored->digest == part->slot.digest)
            continue;
        error_format(err, ERROR_CONFLICT, "it %s, with %s in \"%s\"",
                     complete ? "is already complete" : "was complete in an earlier pass",
                     unchecked ? "adopted values that have no checksum yet" : "other values",
                     part->dataset->schema->name);
        return remedy_set(err, complete ? REMEDY_REPLACE : REMEDY_REPLACE_OR_LEAVE_OUT);
    }
    return 0;
}

/* Shared tiles are written with the group, when it is too late to reject the put. So their room is
 * made sure of here, with that of the records. */
static int prepare_parts(struct put *put, struct error *err)
{
    uint64_t record_size = 0;
    vec_foreach (part, &put->parts)
        record_size += part_record_size(part->dataset->schema, &part->slot);
    if (committer_prepare(put->committer, record_size, ORDINARY, err) != 0)
        return -1;
    uint64_t tile_size = 0;
    vec_foreach (part, &put->parts) {
        if (part_prepare(put->committer, part, err) != 0)
            return -1;
        tile_size += part->moves.count * part->dataset->schema->tile_size;
    }
    return committer_prepare_tiles(put->committer, tile_size, err);
}

static int commit_chunk(struct put *put, struct commit *commit, struct upload *upload,
                        struct error *err)
{
    if (add_parts(put, commit, err) != 0 || upload_check(upload, err) != 0 ||
        hand_out_pieces(put, commit, upload, err) != 0 || add_spans(put, err) != 0)
        return -1;
    vec_foreach (part, &put->parts)
        if (part_check(put->committer, part, err) != 0)
            return error_wrap(err, "dataset \"%s\"", part->dataset->schema->name);
    bool is_repeat = false;
    if ((commit->flags & COMMIT_REPLACE) == 0 && check_protected(put, &is_repeat, err) != 0)
        return -1;
    if (is_repeat)
        return committer_prepare(put->committer, 0, ORDINARY, err); /* for its result */
    if (prepare_parts(put, err) != 0)
        return -1;

    committer_begin_commit(put->committer);
    vec_foreach (part, &put->parts)
        if (part_store(put->committer, part, put->chunk, err) != 0)
            return -1;
    committer_end_commit(put->committer);
    return 0;
}

int put_chunk(struct committer *committer, struct commit *commit, uint64_t chunk,
              struct upload *upload, struct error *err)
{
    struct put put = {committer, committer_catalog(committer), .chunk = chunk};
    int result = commit_chunk(&put, commit, upload, err);
    vec_foreach (part, &put.parts)
        part_free(committer, part);
    vec_free(&put.parts);
    free(put.spans);
    return result;
}

int put_whole(struct committer *committer, const struct records *records, struct dataset *planned,
              struct upload *upload, struct error *err)
{
    const struct schema *schema = planned->schema;
    if (schema->value != NULL)
        return committer_change(committer, records, 0, ORDINARY, err);
    if (upload_check(upload, err) != 0)
        return -1;
    struct part part = {planned, .slot = dataset_place(planned, 0, schema->chunk_rows)};
    for (size_t i = 0; upload_piece(upload, i) != NULL; i++)
        vec_push(&part.pieces, upload_piece(upload, i));
    int result = part_check(committer, &part, err);
    if (result == 0)
        result = committer_change(committer, records, part_record_size(schema, &part.slot),
                                  ORDINARY, err);
    if (result == 0) {
        part.dataset = catalog_dataset(committer_catalog(committer), planned->id);
        result = part_store(committer, &part, 0, err);
    }
    part_free(committer, &part);
    return result;
}
