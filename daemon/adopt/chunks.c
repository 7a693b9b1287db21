/* Decides which chunks count. */
#include "daemon/adopt/adoption.h"

#include "base/endian.h"
#include "daemon/h5/marks.h"

#include <inttypes.h>

static void find_stored_rows(struct member *member)
{
    const struct schema *schema = member->schema;
    uint64_t band = UINT64_MAX;
    uint64_t columns = 0;
    const struct tile *tile;
    table_foreach (tile, number, &member->tiles, 0, UINT64_MAX) {
        columns = number / schema->columns == band ? columns + 1 : 1;
        band = number / schema->columns;
        ranges_add(&member->touched_rows, schema_tile_rows(schema, number));
        if (columns == schema->columns)
            ranges_add(&member->stored_rows, schema_tile_rows(schema, number));
    }
    struct range beyond = {member->object->shape[0], UINT64_MAX};
    ranges_remove(&member->stored_rows, beyond);
    ranges_remove(&member->touched_rows, beyond);
}

/* The chunks that lie wholly within `rows`. */
static struct ranges chunks_within(const struct member *member, const struct ranges *rows)
{
    uint64_t size = member->schema->chunk_rows;
    uint64_t length = member->object->shape[0];
    struct ranges chunks = {0};
    for (size_t i = 0; i < rows->count; i++) {
        struct range run = rows->items[i];
        struct range within = {divide_up(run.start, size),
                               run.stop >= length ? divide_up(length, size) : run.stop / size};
        if (within.start < within.stop)
            ranges_add(&chunks, within);
    }
    return chunks;
}

static void keep_only(struct ranges *set, const struct ranges *allowed)
{
    struct ranges both = ranges_intersect(set, allowed);
    vec_free(set);
    *set = both;
}

/* In chunks for a dataset that was in a store, and otherwise in rows, as `repair` leaves it. */
static int find_missing(const struct member *member, struct ranges *missing, struct error *err)
{
    const json_t *mark = json_object_get(member->object->attrs, MARK_MISSING);
    if (mark != NULL && !mark_parse_ranges(mark, missing))
        return error_set(err, ERROR_UNSUPPORTED,
                         "/%s: " MARK_MISSING " must hold int64 pairs of first and last",
                         member->object->path);
    if (mark == NULL && !member->marked && member->old != NULL)
        *missing = ranges_gaps(&member->old->chunks, (struct range){0, NUMBER_LIMIT});
    return 0;
}

/* The rows that `repair` named, and that were written since. What `repair` names is absent or ends
 * in zeros, but for the first row of a range, which a cut may have split inside its last element.
 */
static struct ranges rewritten_rows(struct adoption *adoption, struct member *member,
                                    const struct ranges *named)
{
    struct ranges rows = ranges_intersect(named, &member->stored_rows);
    struct ranges blank = member_rows_ending_blank(adoption, member, &rows);
    ranges_remove_all(&rows, &blank);
    vec_free(&blank);
    vec_foreach (run, named) {
        if (!ranges_contain(&rows, run->start + 1))
            ranges_remove(&rows, (struct range){run->start, run->start + 1});
    }
    return rows;
}

/* `repair` cuts lost rows off the end of the datasets that share a length. They come back as
 * missing chunks, or the run would look complete. */
static int restore_lost_rows(struct adoption *adoption, uint64_t planned, struct error *err)
{
    vec_foreach (member, &adoption->members) {
        const struct h5_object *object = member->object;
        if (member_has_chunks(member))
            planned = MIN(planned, object->kind == H5_CHUNKED ? object->max_shape[0] : 0);
    }
    uint64_t length = adoption->largest->object->shape[0];
    if (planned <= length)
        return 0;
    adopt_notice(adoption,
                 "The datasets with chunks grow from %" PRIu64 " back to %" PRIu64
                 " rows, since " MARK_MISSING " names the rest as lost.",
                 length, planned);
    json_t *size = number_json(planned);
    int result = 0;
    vec_foreach (member, &adoption->members) {
        struct schema *shorter = member->schema;
        if (result == 0 && member_has_chunks(member)) {
            member->object->shape[0] = planned;
            result = schema_reshape(shorter, size, &member->schema, err);
            schema_release(shorter);
        }
    }
    json_decref(size);
    return result;
}

static int discount_lost_rows(struct adoption *adoption, struct error *err)
{
    uint64_t planned = 0;
    int result = 0;
    vec_foreach (member, &adoption->members) {
        struct ranges lost = {0};
        if (result == 0 && member_has_chunks(member))
            result = find_missing(member, &lost, err);
        struct ranges rewritten = rewritten_rows(adoption, member, &lost);
        if (member == adoption->largest && rewritten.count == 0)
            planned = ranges_end(&lost);
        if (rewritten.count > 0) {
            char *text = ranges_text(&rewritten);
            adopt_notice(adoption,
                         "/%s: rows %s count, since they were written after " MARK_MISSING
                         " named them.",
                         member->object->path, text);
            free(text);
        }
        ranges_remove_all(&lost, &rewritten);
        ranges_remove_all(&member->stored_rows, &lost);
        vec_free(&rewritten);
        vec_free(&lost);
    }
    return result == 0 && planned > 0 ? restore_lost_rows(adoption, planned, err) : result;
}

static int count_member(struct adoption *adoption, struct member *member, struct error *err)
{
    member->chunks = chunks_within(member, &member->stored_rows);
    struct ranges missing = {0};
    int result = adoption->was_store ? find_missing(member, &missing, err) : 0;
    ranges_remove_all(&member->chunks, &missing);
    vec_free(&missing);
    return result;
}

static int apply_options(struct adoption *adoption, struct error *err)
{
    const struct adopt_options *options = &adoption->options;
    if (!adoption_excludes(adoption))
        return 0;
    struct ranges rows = {0};
    if (options->done == NULL && options->upto > 0)
        ranges_add(&rows, (struct range){0, options->upto});
    int result = options->done != NULL ? adopt_finished_rows(adoption, &rows, err) : 0;
    vec_foreach (member, &adoption->members) {
        if (member->spans != NULL) /* its spans tell which rows are left */
            ranges_add(&member->excluded, (struct range){0, member->object->shape[0]});
        if (!member_has_chunks(member) || member->spans != NULL)
            continue;
        /* The datasets of a store need not agree on the rows of a chunk, so chunks are meant. */
        struct ranges allowed =
            adoption->was_store ? ranges_copy(&rows) : chunks_within(member, &rows);
        keep_only(&member->chunks, &allowed);
        struct ranges others = ranges_gaps(&allowed, (struct range){0, NUMBER_LIMIT});
        member->excluded = member_rows(member, &others);
        vec_free(&others);
        vec_free(&allowed);
    }
    vec_free(&rows);
    return result;
}

static int place_ragged(struct adoption *adoption, struct member *ragged, struct error *err)
{
    struct ranges taken = {0};
    int result = 0;
    vec_foreach (run, &ragged->spans->chunks) {
        for (uint64_t chunk = run->start; result == 0 && chunk < run->stop; chunk++) {
            const char *span = NULL;
            result =
                member_read(adoption, ragged->spans, (struct place){chunk, 0, {0, 16}}, &span, err);
            struct range rows = {load64(span), load64(span + 8)};
            bool stored = rows.start == rows.stop ? rows.start < NUMBER_LIMIT
                                                  : rows.start < rows.stop &&
                                                        ranges_cover(&ragged->stored_rows, rows) &&
                                                        !ranges_touch(&taken, rows);
            if (result == 0 && stored) {
                ranges_add(&taken, rows);
                ranges_add(&ragged->chunks, (struct range){chunk, chunk + 1});
                vec_push(&ragged->places, rows);
            }
        }
    }
    keep_only(&ragged->spans->chunks, &ragged->chunks);
    vec_free(&taken);
    return result;
}

struct ranges adopt_common_chunks(const struct adoption *adoption)
{
    struct ranges common = {0};
    ranges_add(&common, (struct range){0, NUMBER_LIMIT});
    bool any = false;
    for (size_t i = 0; i < adoption->members.count; i++) {
        const struct member *member = &adoption->members.items[i];
        if (member_has_chunks(member))
            keep_only(&common, &member->chunks);
        any |= member_has_chunks(member);
    }
    if (!any)
        common.count = 0;
    return common;
}

/* The datasets of a foreign file grow if they all could and the last chunk counts: otherwise the
 * shape tells how many were planned. */
static int let_grow(struct adoption *adoption, struct error *err)
{
    vec_foreach (member, &adoption->members) {
        if (member_has_chunks(member) &&
            (member->object->max_shape[0] != UINT64_MAX ||
             ranges_end(&member->chunks) != schema_chunk_count(member->schema)))
            return 0;
    }
    int result = 0;
    vec_foreach (member, &adoption->members) {
        struct schema *fixed = member->schema;
        if (result == 0 && member_has_chunks(member)) {
            result = schema_reshape(fixed, json_null(), &member->schema, err);
            schema_release(fixed);
        }
    }
    return result;
}

/* A dataset keeps the chunks that another one lacks, unless they seem to be stored only because
 * HDF5 stores a whole tile, or a whole contiguous dataset, at once. */
static void discount_unwritten_chunks(struct adoption *adoption)
{
    struct ranges common = adopt_common_chunks(adoption);
    vec_foreach (member, &adoption->members) {
        struct ranges unmatched = ranges_copy(&member->chunks);
        ranges_remove_all(&unmatched, &common);
        keep_only(&member->chunks, &common);
        if (unmatched.count > 0 && !member_looks_unwritten(adoption, member, &unmatched))
            ranges_add_all(&member->chunks, &unmatched);
        vec_free(&unmatched);
    }
    vec_free(&common);
}

int adopt_count_chunks(struct adoption *adoption, struct error *err)
{
    vec_foreach (member, &adoption->members) {
        if (member_has_chunks(member))
            find_stored_rows(member);
    }
    if (!adoption->was_store && discount_lost_rows(adoption, err) != 0)
        return -1;
    vec_foreach (member, &adoption->members) {
        if (member_has_chunks(member) && member->spans == NULL &&
            count_member(adoption, member, err) != 0)
            return -1;
    }
    if (apply_options(adoption, err) != 0)
        return -1;
    vec_foreach (member, &adoption->members) {
        if (member->spans != NULL && place_ragged(adoption, member, err) != 0)
            return -1;
    }
    if (adoption->was_store)
        return 0;
    discount_unwritten_chunks(adoption);
    return let_grow(adoption, err);
}
