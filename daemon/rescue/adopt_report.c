/* Tells the user what an adoption decided. */
#include "daemon/rescue/adoption.h"

#include "proto/text.h"

#include <inttypes.h>

#define LISTED_DATASETS 20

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

void adopt_report(struct adoption *adoption, const struct catalog *catalog)
{
    report_decisions(adoption);
    bool ordered = false;
    vec_foreach (object, &adoption->objects)
        ordered |= object->ordered;
    if (ordered)
        adopt_notice(adoption,
                     "Groups will list their contents by name, not in order of creation.");
    if (adoption->old != NULL)
        report_losses(adoption, catalog);
}
