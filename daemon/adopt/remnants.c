#include "daemon/adopt/remnants.h"

/* A store shows a shared tile with fill in its gaps, and that is nothing to keep. */
static void remove_untouched_gaps(struct member *member, const struct ranges *counted,
                                  struct ranges *rows)
{
    uint64_t height = member_schema(member)->tile[0];
    struct ranges bands = {0};
    vec_foreach (run, counted)
        ranges_add(&bands, (struct range){run->start / height * height,
                                          divide_up(run->stop, height) * height});
    struct ranges gaps = ranges_intersect(rows, &bands);
    struct ranges written = member_rows_with_data(member, &gaps);
    ranges_remove_all(rows, &gaps);
    ranges_add_all(rows, &written);
    vec_free(&written);
    vec_free(&gaps);
    vec_free(&bands);
}

struct remnants remnants_find(struct member *member, const struct ranges *counted,
                              const struct ranges *touched, const struct ranges *excluded,
                              bool was_store)
{
    const struct schema *schema = member_schema(member);
    struct remnants remnants = {.shown = ranges_without(touched, counted)};
    if (was_store && schema->shared)
        remove_untouched_gaps(member, counted, &remnants.shown);
    remnants.hidden = ranges_intersect(&remnants.shown, excluded);
    /* A dataset that grows ends with its last row that is shown. Spans end with the run. */
    uint64_t end = MAX(ranges_end(counted), ranges_end(&remnants.shown));
    if (schema->grows && !schema->spans && end < member_object(member)->shape[0])
        ranges_add(&remnants.shown, (struct range){end, member_object(member)->shape[0]});
    ranges_remove_all(&remnants.shown, excluded);
    return remnants;
}
