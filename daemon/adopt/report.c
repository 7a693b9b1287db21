/* Tells the user what an adoption decided. */
#include "daemon/adopt/adoption.h"

#include "base/text.h"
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

static char *decision_text(const struct member *member)
{
    const struct schema *schema = member->schema;
    if (member->why_whole != NULL)
        return text_format("a whole array, since %s", member->why_whole);
    if (!member_has_chunks(member))
        return memory_string("a whole array");
    const char *growth = schema->grows ? ", and it can grow" : "";
    if (schema->layout == LAYOUT_ROW)
        return text_format("each row is a chunk%s", growth);
    if (schema->layout == LAYOUT_RAGGED)
        return memory_string("ragged chunks");
    return text_format("chunks of rows=%" PRIu64 "%s", schema->chunk_rows, growth);
}

static void report_decisions(struct adoption *adoption)
{
    size_t count = 0;
    vec_foreach (member, &adoption->members) {
        if (member->unchanged || count++ >= LISTED_DATASETS)
            continue;
        char *shape = shape_text(member->object);
        char *type = type_name(member->schema->type);
        char *decision = decision_text(member);
        adopt_notice(adoption, "/%s, %s of %s: %s.", member->object->path, shape, type, decision);
        free(shape);
        free(type);
        free(decision);
    }
    if (count > LISTED_DATASETS)
        adopt_notice(adoption, "%zu more datasets are in the status.", count - LISTED_DATASETS);
}

/* I8: whatever the store had and the file lacks. */
static void report_losses(struct adoption *adoption, const struct catalog *catalog)
{
    const struct catalog *old = adoption->old;
    for (size_t i = 0; i < old->datasets.count; i++) {
        const struct dataset *before = old->datasets.items[i];
        const struct dataset *now = catalog_find(catalog, before->schema->name);
        struct ranges lost = ranges_copy(&before->chunks);
        if (now != NULL && dataset_has_chunks(now))
            ranges_remove_all(&lost, &now->chunks);
        char *text = ranges_text(&lost);
        if (dataset_has_chunks(before) && lost.count > 0)
            adopt_notice(adoption, "/%s %s chunks %s.", before->schema->name,
                         now == NULL ? "is gone, with its" : "no longer has", text);
        else if (now == NULL)
            adopt_notice(adoption, "/%s is gone.", before->schema->name);
        free(text);
        vec_free(&lost);
    }
}

static bool becomes_tiled(const struct member *member)
{
    return member->object->kind == H5_CONTIGUOUS && member->schema->value == NULL;
}

static bool loses_limit(const struct member *member)
{
    const json_t *creation = json_object_get(member->schema->json, "hdf5");
    return member->object->max_shape[0] != UINT64_MAX &&
           (member->schema->grows || json_is_false(json_object_get(creation, "keeps_limit")));
}

static bool gains_room(const struct member *member)
{
    const struct h5_object *object = member->object;
    for (unsigned axis = 0; object->kind == H5_CHUNKED && axis < object->rank; axis++) {
        if (object->shape[axis] > 0 && object->tile[axis] > object->max_shape[axis])
            return true;
    }
    return false;
}

static bool loses_fill(const struct member *member)
{
    return member->object->fill_lost;
}

static void report_change(struct adoption *adoption, bool (*applies)(const struct member *member),
                          const char *change)
{
    struct buffer names = {0};
    size_t count = 0;
    vec_foreach (member, &adoption->members) {
        if (applies(member) && count++ < NAMED_IN_A_LINE)
            buffer_printf(&names, "%s/%s", count > 1 ? ", " : "", member->object->path);
    }
    if (count > NAMED_IN_A_LINE)
        buffer_printf(&names, " and %zu more", count - NAMED_IN_A_LINE);
    if (count > 0)
        adopt_notice(adoption, "%s: %s.", names.items, change);
    vec_free(&names);
}

static void report_changes(struct adoption *adoption)
{
    report_change(adoption, becomes_tiled,
                  "the layout changes from contiguous to chunked, and the data stays where it is");
    report_change(adoption, loses_limit, "axis 0 of maxshape becomes unlimited");
    report_change(adoption, gains_room, "maxshape grows to hold one tile");
    report_change(adoption, loses_fill,
                  "the fill value is not kept, so elements that were never written may be empty");
    bool ordered = false;
    vec_foreach (object, &adoption->objects)
        ordered |= object->ordered;
    if (ordered)
        adopt_notice(adoption, "Groups will list their contents by name, not in order of creation, "
                               "and so will attributes.");
}

static void report_remnants(struct adoption *adoption, const struct member *member)
{
    struct ranges stored = ranges_intersect(&member->remnants, &member->touched_rows);
    char *text = ranges_text(&stored);
    if (stored.count > 0)
        adopt_notice(adoption,
                     "/%s: rows %s stay missing%s. h5py reads them as before, until a producer "
                     "writes their chunks.",
                     member->object->path, text,
                     member->marked && json_object_get(member->object->attrs, MARK_MISSING) != NULL
                         ? " for as long as " MARK_MISSING " names their chunks"
                         : ", since they look unfinished");
    free(text);
    vec_free(&stored);
}

static void report_hidden(struct adoption *adoption, const struct member *member)
{
    uint64_t count = ranges_size(&member->hidden);
    char *text = ranges_text(&member->hidden);
    if (count > 0)
        adopt_notice(adoption, "%s hides %" PRIu64 " stored row%s of /%s: %s.",
                     adoption->options.has_upto ? "--upto" : "--done", count, count == 1 ? "" : "s",
                     member->object->path, text);
    free(text);
}

void adopt_report(struct adoption *adoption, const struct catalog *catalog)
{
    report_decisions(adoption);
    report_changes(adoption);
    vec_foreach (member, &adoption->members) {
        report_remnants(adoption, member);
        report_hidden(adoption, member);
    }
    if (adoption->old != NULL)
        report_losses(adoption, catalog);
}
