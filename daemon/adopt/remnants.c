/* Decides what becomes of stored rows that lie in no chunk that counts. They go on being shown, as
 * remnants, unless an option excludes them. So a wrong guess about a chunk never costs a value. */
#include "daemon/adopt/adoption.h"

static struct ranges rows_of_chunks(const struct member *member)
{
    if (member->spans == NULL)
        return member_rows(member, &member->chunks);
    struct ranges rows = {0};
    vec_foreach (place, &member->places)
        ranges_add(&rows, *place);
    return rows;
}

/* A store shows a shared tile with fill in its gaps, and that is nothing to keep. */
static void remove_untouched_gaps(struct adoption *adoption, struct member *member,
                                  const struct ranges *counted, struct ranges *rows)
{
    uint64_t height = member->schema->tile[0];
    struct ranges bands = {0};
    vec_foreach (run, counted)
        ranges_add(&bands, (struct range){run->start / height * height,
                                          divide_up(run->stop, height) * height});
    struct ranges gaps = ranges_intersect(rows, &bands);
    struct ranges written = member_rows_with_data(adoption, member, &gaps);
    ranges_remove_all(rows, &gaps);
    ranges_add_all(rows, &written);
    vec_free(&written);
    vec_free(&gaps);
    vec_free(&bands);
}

static void find_remnants(struct adoption *adoption, struct member *member)
{
    const struct schema *schema = member->schema;
    struct ranges counted = rows_of_chunks(member);
    member->remnants = ranges_copy(&member->touched_rows);
    ranges_remove_all(&member->remnants, &counted);
    if (adoption->was_store && schema->shared)
        remove_untouched_gaps(adoption, member, &counted, &member->remnants);
    member->hidden = ranges_intersect(&member->remnants, &member->excluded);
    /* A dataset that grows ends with its last row that is shown. Spans end with the run. */
    uint64_t end = MAX(ranges_end(&counted), ranges_end(&member->remnants));
    if (schema->grows && !schema->spans && end < member->object->shape[0])
        ranges_add(&member->remnants, (struct range){end, member->object->shape[0]});
    ranges_remove_all(&member->remnants, &member->excluded);
    vec_free(&counted);
}

void adopt_find_remnants(struct adoption *adoption)
{
    vec_foreach (member, &adoption->members) {
        if (member_has_chunks(member))
            find_remnants(adoption, member);
    }
}
