/* Decides which chunks count. */
#include "daemon/rescue/adoption.h"

#include "daemon/h5/marks.h"
#include "proto/endian.h"

static void find_stored_rows(struct member *member)
{
    const struct schema *schema = member->schema;
    uint64_t band = UINT64_MAX;
    uint64_t columns = 0;
    const struct tile *tile;
    table_foreach (tile, number, &member->tiles, 0, UINT64_MAX) {
        columns = number / schema->columns == band ? columns + 1 : 1;
        band = number / schema->columns;
        if (columns == schema->columns)
            ranges_add(&member->stored_rows, schema_tile_rows(schema, number));
    }
    ranges_remove(&member->stored_rows, (struct range){member->object->shape[0], UINT64_MAX});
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

/* Only own tiles tell: a shared one is there for its other chunks. */
static void warn_of_ignored_rows(struct adoption *adoption, const struct member *member,
                                 const struct ranges *missing)
{
    struct ranges ignored = ranges_intersect(&member->chunks, missing);
    if (ignored.count > 0 && member->marked && !member->schema->shared) {
        char *text = ranges_text(&ignored);
        adopt_notice(adoption,
                     "/%s: chunks %s were written but are still in " MARK_MISSING
                     ", so they stay missing.",
                     member->object->path, text);
        free(text);
    }
    vec_free(&ignored);
}

static int count_member(struct adoption *adoption, struct member *member, struct error *err)
{
    struct ranges missing = {0};
    int result = find_missing(member, &missing, err);
    if (!adoption->was_store)
        ranges_remove_all(&member->stored_rows, &missing);
    member->chunks = chunks_within(member, &member->stored_rows);
    if (adoption->was_store) {
        warn_of_ignored_rows(adoption, member, &missing);
        ranges_remove_all(&member->chunks, &missing);
    }
    vec_free(&missing);
    return result;
}

static int apply_options(struct adoption *adoption, struct error *err)
{
    const struct adopt_options *options = &adoption->options;
    if (options->done == NULL && !options->has_upto)
        return 0;
    struct ranges rows = {0};
    if (options->done == NULL && options->upto > 0)
        ranges_add(&rows, (struct range){0, options->upto});
    int result = options->done != NULL ? adopt_finished_rows(adoption, &rows, err) : 0;
    vec_foreach (member, &adoption->members) {
        if (!member_has_chunks(member) || member->spans != NULL)
            continue;
        /* The datasets of a store need not agree on the rows of a chunk, so chunks are meant. */
        struct ranges allowed =
            adoption->was_store ? ranges_copy(&rows) : chunks_within(member, &rows);
        keep_only(&member->chunks, &allowed);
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
            result = member_peek(adoption, ragged->spans, chunk, &span, err);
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

/* In a foreign file, a chunk that any dataset lacks is missing in all. The datasets grow if they
 * all could and the last chunk counts: otherwise the shape tells how many were planned. */
static int unite_foreign(struct adoption *adoption, struct error *err)
{
    struct ranges common = {0};
    ranges_add(&common, (struct range){0, NUMBER_LIMIT});
    bool grows = true;
    vec_foreach (member, &adoption->members) {
        if (!member_has_chunks(member))
            continue;
        keep_only(&common, &member->chunks);
        grows = grows && member->object->max_shape[0] == UINT64_MAX &&
                ranges_end(&member->chunks) == schema_chunk_count(member->schema);
    }
    int result = 0;
    vec_foreach (member, &adoption->members) {
        struct schema *fixed = member->schema;
        if (!member_has_chunks(member))
            continue;
        keep_only(&member->chunks, &common);
        if (grows && result == 0) {
            result = schema_reshape(fixed, json_null(), &member->schema, err);
            schema_release(fixed);
        }
    }
    vec_free(&common);
    return result;
}

int adopt_count_chunks(struct adoption *adoption, struct error *err)
{
    vec_foreach (member, &adoption->members) {
        if (!member_has_chunks(member))
            continue;
        find_stored_rows(member);
        if (member->spans == NULL && count_member(adoption, member, err) != 0)
            return -1;
    }
    if (apply_options(adoption, err) != 0)
        return -1;
    vec_foreach (member, &adoption->members) {
        if (member->spans != NULL && place_ragged(adoption, member, err) != 0)
            return -1;
    }
    return adoption->was_store ? 0 : unite_foreign(adoption, err);
}
