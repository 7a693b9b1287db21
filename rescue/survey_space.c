/* The third step of a survey: what the datasets show when they are laid side by side. */
#include "daemon/format/zeros.h"
#include "rescue/report.h"
#include "rescue/survey.h"

static int compare_starts(const void *left, const void *right)
{
    const struct range *a = left, *b = right;
    return (a->start > b->start) - (a->start < b->start);
}

/* Fills in `survey->data`, and returns the addresses at which more than one tile starts. */
static struct ranges map_data(struct survey *survey)
{
    VEC(struct range) extents = {0};
    vec_foreach (each, &survey->patients) {
        const struct array *array = &(*each)->array;
        if (array->storage == STORAGE_CONTIGUOUS && array->address != ADDRESS_NONE)
            vec_push(&extents, (struct range){array->address, array->address + array->size});
        vec_foreach (tile, &(*each)->index.tiles)
            if (tile->state != TILE_BAD)
                vec_push(&extents, (struct range){tile->address, tile->address + tile->size});
    }
    if (extents.count > 0)
        qsort(extents.items, extents.count, sizeof(struct range), compare_starts);
    struct ranges shared = {0};
    vec_foreach (extent, &extents) {
        if (extent > extents.items && extent[-1].start == extent->start)
            ranges_add(&shared, (struct range){extent->start, extent->start + 1});
        ranges_add(&survey->data, *extent);
    }
    vec_free(&extents);
    return shared;
}

struct ranges survey_known_space(const struct survey *survey)
{
    struct ranges known = ranges_copy(&survey->data);
    ranges_add_all(&known, &survey->headers);
    ranges_add_all(&known, heaps_space(survey->examination.heaps));
    vec_foreach (each, &survey->patients)
        ranges_add_all(&known, &(*each)->index.nodes);
    return known;
}

/* Unlisted tiles of two datasets could not be told apart. */
static void guess(struct survey *survey, const struct ranges *wiped)
{
    struct patient *broken = NULL;
    vec_foreach (each, &survey->patients) {
        if ((*each)->index.bad_nodes > 0 && broken != NULL)
            return;
        broken = (*each)->index.bad_nodes > 0 ? *each : broken;
    }
    if (broken == NULL)
        return;
    struct ranges taken = survey_known_space(survey);
    uint64_t unlisted = broken->array.grid[0] * broken->array.columns - broken->index.tiles.count;
    uint64_t found = patient_guess(broken, (struct no_tiles){&taken, &survey->data, wiped},
                                   survey->options->guess);
    vec_free(&taken);
    survey->advice.can_guess = found > 0 && !survey->options->guess;
    survey->advice.guess_fits = found == unlisted && patient_can_grow(broken);
    if (survey->advice.can_guess)
        report_add(survey->report, "notes",
                   "%s: %ju tile%s that the index no longer lists may still lie in order. repair "
                   "--guess infers where.",
                   broken->path, found, report_plural(found));
    else if (found > 0)
        report_add(survey->report, "notes",
                   "%s: the places of %ju tile%s were inferred from their order in the file. Check "
                   "those rows, which the attribute " MARK_INFERRED " lists.",
                   broken->path, found, report_plural(found));
    report_rows(survey->report, "inferred_rows", broken->path, &broken->inferred);
}

void survey_space(struct survey *survey)
{
    struct ranges shared = map_data(survey);
    struct wiped_space wiped = zeros_find_wiped(survey->draft, &survey->data);
    vec_foreach (each, &survey->patients) {
        zeros_mark_wiped(&survey->examination, *each, &wiped.over_data);
        patient_drop_tiles(*each, &shared);
        if (survey->examination.unclean)
            zeros_mark_unwritten(survey->draft, *each);
    }
    guess(survey, &wiped.all);
    vec_free(&wiped.all);
    vec_free(&wiped.over_data);
    vec_free(&shared);
}
