#include "daemon/adopt/chunks.h"

#include "base/endian.h"
#include "base/text.h"
#include "daemon/adopt/placeholders.h"
#include "daemon/h5/codec.h"
#include "daemon/h5/marks.h"

#include <inttypes.h>

static void find_stored_rows(struct tally *tally)
{
    const struct schema *schema = member_schema(tally->member);
    uint64_t band = UINT64_MAX;
    uint64_t columns = 0;
    const struct tile *tile;
    table_foreach (tile, number, member_tiles(tally->member), 0, UINT64_MAX) {
        columns = number / schema->columns == band ? columns + 1 : 1;
        band = number / schema->columns;
        ranges_add(&tally->touched_rows, schema_tile_rows(schema, number));
        if (columns == schema->columns)
            ranges_add(&tally->stored_rows, schema_tile_rows(schema, number));
    }
    struct range beyond = {tally->choice->object->shape[0], UINT64_MAX};
    ranges_remove(&tally->stored_rows, beyond);
    ranges_remove(&tally->touched_rows, beyond);
}

/* The chunks that lie wholly within `rows`. */
static struct ranges chunks_within(const struct tally *tally, const struct ranges *rows)
{
    uint64_t size = member_schema(tally->member)->chunk_rows;
    uint64_t length = tally->choice->object->shape[0];
    struct ranges chunks = {0};
    for (size_t i = 0; i < rows->count; i++) {
        struct range run = rows->items[i];
        struct range within = {divide_up(run.start, size),
                               run.stop >= length ? divide_up(length, size) : run.stop / size};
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
static int find_missing(const struct tally *tally, struct ranges *missing, struct error *err)
{
    const json_t *mark = json_object_get(tally->choice->object->attrs, MARK_MISSING);
    if (mark != NULL && !mark_parse_ranges(mark, missing))
        return error_set(err, ERROR_UNSUPPORTED,
                         "/%s: " MARK_MISSING " must hold int64 pairs of first and last",
                         tally->choice->object->path);
    if (mark == NULL && !tally->choice->marked && tally->choice->old != NULL)
        *missing = paged_ranges_gaps(&tally->choice->old->chunks, (struct range){0, NUMBER_LIMIT});
    return 0;
}

/* The rows that `repair` named, and that were written since. What `repair` names is absent or ends
 * in zeros, but for the first row of a range, which a cut may have split inside its last element.
 */
static struct ranges rewritten_rows(struct tally *tally, const struct ranges *named)
{
    struct ranges rows = ranges_intersect(named, &tally->stored_rows);
    struct ranges blank = member_rows_ending_blank(tally->member, &rows);
    ranges_remove_all(&rows, &blank);
    vec_free(&blank);
    vec_foreach (run, named) {
        if (!ranges_contain(&rows, run->start + 1))
            ranges_remove(&rows, (struct range){run->start, run->start + 1});
    }
    return rows;
}

static int reshape_all(const struct tallies *tallies, uint64_t size, struct error *err)
{
    vec_foreach (tally, tallies) {
        if (member_has_chunks(tally->member) && member_reshape(tally->member, size, err) != 0)
            return -1;
    }
    return 0;
}

/* `repair` cuts lost rows off the end of the datasets that share a length. They come back as
 * missing chunks, or the run would look complete. */
static int restore_lost_rows(const struct adoption_input *input, struct tallies *tallies,
                             uint64_t length, uint64_t planned, struct error *err)
{
    vec_foreach (tally, tallies) {
        const struct h5_object *object = tally->choice->object;
        if (member_has_chunks(tally->member))
            planned = MIN(planned, object->kind == H5_CHUNKED ? object->max_shape[0] : 0);
    }
    if (planned <= length)
        return 0;
    text_list_add(input->notices,
                  "The datasets with chunks grow from %" PRIu64 " back to %" PRIu64
                  " rows, since " MARK_MISSING " names the rest as lost.",
                  length, planned);
    return reshape_all(tallies, planned, err);
}

static int discount_lost_rows(const struct adoption_input *input, struct tallies *tallies,
                              struct error *err)
{
    uint64_t length = 0, planned = 0;
    int result = 0;
    vec_foreach (tally, tallies) {
        struct ranges lost = {0};
        if (result == 0 && member_has_chunks(tally->member))
            result = find_missing(tally, &lost, err);
        struct ranges rewritten = rewritten_rows(tally, &lost);
        if (tally->choice->sets_length && rewritten.count == 0) {
            length = tally->choice->object->shape[0];
            planned = ranges_end(&lost);
        }
        if (rewritten.count > 0)
            text_list_add(input->notices,
                          "/%s: rows %s count, since they were written after " MARK_MISSING
                          " named them.",
                          tally->choice->object->path, ranges_text(&rewritten).text);
        ranges_remove_all(&lost, &rewritten);
        ranges_remove_all(&tally->stored_rows, &lost);
        vec_free(&rewritten);
        vec_free(&lost);
    }
    return result == 0 && planned > 0 ? restore_lost_rows(input, tallies, length, planned, err)
                                      : result;
}

static int count_stored_chunks(const struct adoption_input *input, struct tally *tally,
                               struct error *err)
{
    tally->chunks = chunks_within(tally, &tally->stored_rows);
    struct ranges missing = {0};
    int result = input->was_store ? find_missing(tally, &missing, err) : 0;
    ranges_remove_all(&tally->chunks, &missing);
    vec_free(&missing);
    return result;
}

/* The rows that the dataset named by --done calls finished. */
static int find_finished_rows(const struct adoption_input *input, const struct choices *choices,
                              const struct tallies *tallies, struct ranges *rows, struct error *err)
{
    char *path = NULL;
    if (schema_normal_path(input->options->done, &path, err) != 0)
        return -1;
    const struct choice *done = choices_find(choices, path);
    const char *problem = NULL;
    if (done == NULL)
        problem = "is not a dataset of the file";
    else if (!member_has_chunks(done->member) || done->spans != NULL)
        problem = "does not share the first axis of the largest dataset";
    else if (!placeholders_can_tell(member_schema(done->member)) ||
             (input->was_store && member_schema(done->member)->chunk_rows > 1))
        problem = "does not hold one flag or number for each row";
    if (problem != NULL)
        error_format(err, ERROR_REFUSED,
                     "--done: /%s %s. Name another, or count the finished rows with --upto", path,
                     problem);
    free(path);
    if (problem != NULL)
        return -1;
    const struct tally *tally = &tallies->items[done - choices->items];
    return placeholders_finished_rows(input, done->member, &tally->stored_rows, rows, err);
}

static int apply_options(const struct adoption_input *input, const struct choices *choices,
                         struct tallies *tallies, struct error *err)
{
    const struct adopt_options *options = input->options;
    if (!adopt_options_exclude(input->options))
        return 0;
    struct ranges rows = {0};
    if (options->done == NULL)
        ranges_add(&rows, (struct range){0, options->upto});
    int result =
        options->done != NULL ? find_finished_rows(input, choices, tallies, &rows, err) : 0;
    vec_foreach (tally, tallies) {
        if (tally->choice->spans != NULL) /* its spans tell which rows are left */
            ranges_add(&tally->excluded, (struct range){0, tally->choice->object->shape[0]});
        if (!member_has_chunks(tally->member) || tally->choice->spans != NULL)
            continue;
        /* The datasets of a store need not agree on the rows of a chunk, so chunks are meant. */
        struct ranges allowed = input->was_store ? ranges_copy(&rows) : chunks_within(tally, &rows);
        keep_only(&tally->chunks, &allowed);
        struct ranges others = ranges_gaps(&allowed, (struct range){0, NUMBER_LIMIT});
        tally->excluded = member_rows(tally->member, &others);
        vec_free(&others);
        vec_free(&allowed);
    }
    vec_free(&rows);
    return result;
}

static int place_ragged(struct tally *ragged, struct tally *spans, struct error *err)
{
    struct ranges taken = {0};
    int result = 0;
    vec_foreach (run, &spans->chunks) {
        for (uint64_t chunk = run->start; result == 0 && chunk < run->stop; chunk++) {
            const char *span = NULL;
            result = member_read(spans->member, (struct place){chunk, 0, {0, 16}}, &span, err);
            struct range rows = {load64(span), load64(span + 8)};
            bool stored = rows.start == rows.stop && rows.start < NUMBER_LIMIT;
            if (rows.start < rows.stop)
                stored = ranges_cover(&ragged->stored_rows, rows) && !ranges_touch(&taken, rows);
            if (result == 0 && stored) {
                ranges_add(&taken, rows);
                ranges_add(&ragged->chunks, (struct range){chunk, chunk + 1});
                vec_push(&ragged->places, rows);
            }
        }
    }
    keep_only(&spans->chunks, &ragged->chunks);
    vec_free(&taken);
    return result;
}

struct ranges tallies_common_chunks(const struct tallies *tallies)
{
    struct ranges common = {0};
    ranges_add(&common, (struct range){0, NUMBER_LIMIT});
    bool any = false;
    for (size_t i = 0; i < tallies->count; i++) {
        const struct tally *tally = &tallies->items[i];
        if (member_has_chunks(tally->member))
            keep_only(&common, &tally->chunks);
        any |= member_has_chunks(tally->member);
    }
    if (!any)
        common.count = 0;
    return common;
}

/* The datasets of a foreign file grow if they all could and the last chunk counts: otherwise the
 * shape tells how many were planned. */
static int let_grow(struct tallies *tallies, struct error *err)
{
    vec_foreach (tally, tallies) {
        if (member_has_chunks(tally->member) &&
            (tally->choice->object->max_shape[0] != UINT64_MAX ||
             ranges_end(&tally->chunks) != schema_chunk_count(member_schema(tally->member))))
            return 0;
    }
    return reshape_all(tallies, UINT64_MAX, err);
}

/* A dataset keeps the chunks that another one lacks, unless they seem to be stored only because
 * HDF5 stores a whole tile, or a whole contiguous dataset, at once. */
static void discount_unwritten_chunks(struct tallies *tallies)
{
    struct ranges common = tallies_common_chunks(tallies);
    vec_foreach (tally, tallies) {
        struct ranges unmatched = ranges_without(&tally->chunks, &common);
        keep_only(&tally->chunks, &common);
        if (unmatched.count > 0 &&
            !placeholders_look_unwritten(tally->member, &tally->chunks, &unmatched))
            ranges_add_all(&tally->chunks, &unmatched);
        vec_free(&unmatched);
    }
    vec_free(&common);
}

static int decide_remnants(const struct adoption_input *input, struct tally *tally,
                           struct error *err)
{
    struct member *member = tally->member;
    struct ranges counted = {0};
    if (tally->choice->spans == NULL)
        counted = member_rows(member, &tally->chunks);
    vec_foreach (place, &tally->places)
        ranges_add(&counted, *place);
    tally->remnants =
        remnants_find(member, &counted, &tally->touched_rows, &tally->excluded, input->was_store);
    vec_free(&counted);
    if (input->was_store || tally->remnants.hidden.count == 0 ||
        !codec_can_decode(member_schema(member)))
        return 0;
    return placeholders_keep(input, member, &tally->chunks, err);
}

int chunks_count(const struct adoption_input *input, const struct choices *choices,
                 struct tallies *tallies, struct error *err)
{
    vec_foreach (choice, choices) {
        struct tally tally = {.choice = choice, .member = choice->member};
        if (member_has_chunks(tally.member))
            find_stored_rows(&tally);
        vec_push(tallies, tally);
    }
    if (!input->was_store && discount_lost_rows(input, tallies, err) != 0)
        return -1;
    vec_foreach (tally, tallies) {
        if (member_has_chunks(tally->member) && tally->choice->spans == NULL &&
            count_stored_chunks(input, tally, err) != 0)
            return -1;
    }
    if (apply_options(input, choices, tallies, err) != 0)
        return -1;
    vec_foreach (tally, tallies) {
        const struct choice *spans = tally->choice->spans;
        if (spans != NULL && place_ragged(tally, &tallies->items[spans - choices->items], err) != 0)
            return -1;
    }
    if (!input->was_store) {
        discount_unwritten_chunks(tallies);
        if (let_grow(tallies, err) != 0)
            return -1;
    }
    vec_foreach (tally, tallies) {
        if (member_has_chunks(tally->member) && decide_remnants(input, tally, err) != 0)
            return -1;
    }
    return 0;
}

void tallies_free(struct tallies *tallies)
{
    vec_foreach (tally, tallies) {
        vec_free(&tally->stored_rows);
        vec_free(&tally->touched_rows);
        vec_free(&tally->excluded);
        vec_free(&tally->chunks);
        vec_free(&tally->places);
        vec_free(&tally->remnants.shown);
        vec_free(&tally->remnants.hidden);
    }
    vec_free(tallies);
}
