#include "daemon/adopt/report.h"

#include "base/text.h"
#include "daemon/adopt/placeholders.h"
#include "daemon/h5/marks.h"

#include <inttypes.h>

#define LISTED_DATASETS 20
#define NAMED_IN_A_LINE 8

static char *shape_text(const struct h5_object *object)
{
    struct buffer text = {0};
    buffer_printf(&text, "(");
    for (unsigned axis = 0; axis < object->rank; axis++)
        buffer_printf(&text, "%s%" PRIu64, axis > 0 ? ", " : "", object->shape[axis]);
    buffer_printf(&text, "%s)", object->rank == 1 ? "," : "");
    return text.items;
}

static char *decision_text(const struct tally *tally)
{
    const struct schema *schema = member_schema(tally->member);
    if (tally->choice->why_whole != NULL)
        return text_format("a whole array, since %s", tally->choice->why_whole);
    if (!member_has_chunks(tally->member))
        return memory_string("a whole array");
    const char *growth = schema->grows ? ", and it can grow" : "";
    if (schema->layout == LAYOUT_ROW)
        return text_format("each row is a chunk%s", growth);
    if (schema->layout == LAYOUT_RAGGED)
        return memory_string("ragged chunks");
    return text_format("chunks of rows=%" PRIu64 "%s", schema->chunk_rows, growth);
}

/* HDF5 knows only which tiles were stored, and a tile may hold rows that were never written. */
static void report_blank_last_chunk(const struct adoption_input *input,
                                    const struct tallies *tallies)
{
    struct ranges common = tallies_common_chunks(tallies);
    uint64_t end = ranges_end(&common);
    vec_free(&common);
    bool blank = true;
    const char *witness = NULL;
    vec_foreach (tally, tallies) {
        const struct schema *schema = member_schema(tally->member);
        if (!member_has_chunks(tally->member) || end == 0)
            continue;
        blank = blank && member_chunk_holds(tally->member, end - 1, schema->fill.items);
        if (placeholders_has_sentinel(tally->member, end - 1))
            witness = schema->name;
    }
    if (end > 0 && (blank || witness != NULL))
        text_list_add(input->notices,
                      "Chunk %" PRIu64
                      " counts, since it is stored, but looks unwritten%s%s. If the "
                      "run stopped before it, drop the rest with: h5writerctl resume --from N",
                      end - 1, witness != NULL ? " in /" : "", witness != NULL ? witness : "");
}

static void report_decisions(const struct adoption_input *input, const struct tallies *tallies,
                             const struct catalog *catalog)
{
    size_t count = 0;
    vec_foreach (tally, tallies) {
        const struct dataset *old = tally->choice->old;
        bool unchanged =
            old != NULL && catalog_dataset(catalog, old->id) != NULL; /* it kept its id */
        if (unchanged || count++ >= LISTED_DATASETS)
            continue;
        char *shape = shape_text(tally->choice->object);
        char *type = type_name(member_schema(tally->member)->type);
        char *decision = decision_text(tally);
        text_list_add(input->notices, "/%s, %s of %s: %s.", tally->choice->object->path, shape,
                      type, decision);
        free(shape);
        free(type);
        free(decision);
    }
    if (count > LISTED_DATASETS)
        text_list_add(input->notices, "%zu more datasets are in the status.",
                      count - LISTED_DATASETS);
}

/* I8: whatever the store had and the file lacks. */
static void report_losses(const struct adoption_input *input, const struct catalog *catalog)
{
    const struct catalog *old = input->old;
    for (size_t i = 0; i < old->datasets.count; i++) {
        const struct dataset *before = old->datasets.items[i];
        const struct dataset *now = catalog_find(catalog, before->schema->name);
        struct ranges lost = paged_ranges_copy(&before->chunks);
        if (now != NULL && dataset_has_chunks(now))
            ranges_remove_paged(&lost, &now->chunks);
        if (dataset_has_chunks(before) && lost.count > 0)
            text_list_add(input->notices, "/%s %s chunks %s.", before->schema->name,
                          now == NULL ? "is gone, with its" : "no longer has",
                          ranges_text(&lost).text);
        else if (now == NULL)
            text_list_add(input->notices, "/%s is gone.", before->schema->name);
        vec_free(&lost);
    }
}

static bool becomes_tiled(const struct tally *tally)
{
    return tally->choice->object->kind == H5_CONTIGUOUS &&
           member_schema(tally->member)->value == NULL;
}

static bool loses_limit(const struct tally *tally)
{
    const json_t *creation = json_object_get(member_schema(tally->member)->json, "hdf5");
    return tally->choice->object->max_shape[0] != UINT64_MAX &&
           (member_schema(tally->member)->grows ||
            json_is_false(json_object_get(creation, "keeps_limit")));
}

static bool gains_room(const struct tally *tally)
{
    const struct h5_object *object = tally->choice->object;
    for (unsigned axis = 0; object->kind == H5_CHUNKED && axis < object->rank; axis++) {
        if (object->shape[axis] > 0 && object->tile[axis] > object->max_shape[axis])
            return true;
    }
    return false;
}

static bool loses_fill(const struct tally *tally)
{
    return tally->choice->object->fill_lost;
}

static void report_change(const struct adoption_input *input, const struct tallies *tallies,
                          bool (*applies)(const struct tally *tally), const char *change)
{
    struct buffer names = {0};
    size_t count = 0;
    vec_foreach (tally, tallies) {
        if (applies(tally) && count++ < NAMED_IN_A_LINE)
            buffer_printf(&names, "%s/%s", count > 1 ? ", " : "", tally->choice->object->path);
    }
    if (count > NAMED_IN_A_LINE)
        buffer_printf(&names, " and %zu more", count - NAMED_IN_A_LINE);
    if (count > 0)
        text_list_add(input->notices, "%s: %s.", names.items, change);
    vec_free(&names);
}

static void report_changes(const struct adoption_input *input, const struct tallies *tallies)
{
    report_change(input, tallies, becomes_tiled,
                  "the layout changes from contiguous to chunked, and the data stays where it is");
    report_change(input, tallies, loses_limit, "axis 0 of maxshape becomes unlimited");
    report_change(input, tallies, gains_room, "maxshape grows to hold one tile");
    report_change(input, tallies, loses_fill,
                  "the fill value is not kept, so elements that were never written may be empty");
    bool ordered = false;
    vec_foreach (object, input->objects)
        ordered |= object->ordered;
    if (ordered)
        text_list_add(input->notices,
                      "Groups will list their contents by name, not in order of creation, "
                      "and so will attributes.");
}

static void report_remnants(const struct adoption_input *input, const struct tally *tally)
{
    struct ranges stored = ranges_intersect(&tally->remnants.shown, &tally->touched_rows);
    if (stored.count > 0)
        text_list_add(input->notices,
                      "/%s: rows %s stay missing%s. h5py reads them as before, until a producer "
                      "writes their chunks.",
                      tally->choice->object->path, ranges_text(&stored).text,
                      tally->choice->marked &&
                              json_object_get(tally->choice->object->attrs, MARK_MISSING) != NULL
                          ? " for as long as " MARK_MISSING " names their chunks"
                          : ", since they look unfinished");
    vec_free(&stored);
}

static void report_hidden(const struct adoption_input *input, const struct tally *tally)
{
    uint64_t count = ranges_size(&tally->remnants.hidden);
    if (count > 0)
        text_list_add(input->notices, "%s hides %" PRIu64 " stored row%s of /%s: %s.",
                      input->options->has_upto ? "--upto" : "--done", count, count == 1 ? "" : "s",
                      tally->choice->object->path, ranges_text(&tally->remnants.hidden).text);
}

void adopt_report(const struct adoption_input *input, const struct tallies *tallies,
                  const struct catalog *catalog)
{
    if (!input->was_store && !adopt_options_exclude(input->options))
        report_blank_last_chunk(input, tallies);
    report_decisions(input, tallies, catalog);
    report_changes(input, tallies);
    vec_foreach (tally, tallies) {
        report_remnants(input, tally);
        report_hidden(input, tally);
    }
    if (input->old != NULL)
        report_losses(input, catalog);
}
