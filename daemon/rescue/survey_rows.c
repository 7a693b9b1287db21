/* The third step of a survey: which rows are lost, and what to do about their datasets. */
#include "daemon/rescue/child.h"
#include "daemon/rescue/report.h"
#include "daemon/rescue/survey.h"

static const char *plural(uint64_t count)
{
    return count == 1 ? "" : "s";
}

static int compare_starts(const void *left, const void *right)
{
    const struct range *a = left, *b = right;
    return (a->start > b->start) - (a->start < b->start);
}

static void map_data(struct survey *survey)
{
    VEC(struct range) extents = {0};
    vec_foreach (each, &survey->patients) {
        const struct array *array = &(*each)->array;
        if (array->storage == STORAGE_CONTIGUOUS && array->address != ADDRESS_NONE)
            vec_push(&extents, (struct range){array->address, array->address + array->size});
        vec_foreach (tile, &(*each)->index.tiles)
            vec_push(&extents, (struct range){tile->address, tile->address + tile->size});
    }
    if (extents.count > 0)
        qsort(extents.items, extents.count, sizeof(struct range), compare_starts);
    vec_foreach (extent, &extents)
        ranges_add(&survey->data, *extent);
    vec_free(&extents);
}

/* Unlisted tiles of two datasets could not be told apart. */
static void guess(struct survey *survey)
{
    struct patient *broken = NULL;
    vec_foreach (each, &survey->patients) {
        if ((*each)->index.bad_nodes > 0 && broken != NULL)
            return;
        broken = (*each)->index.bad_nodes > 0 ? *each : broken;
    }
    if (broken == NULL)
        return;
    struct ranges taken = ranges_copy(&survey->data);
    ranges_add_all(&taken, &survey->headers);
    vec_foreach (each, &survey->patients)
        ranges_add_all(&taken, &(*each)->index.nodes);
    uint64_t found = patient_guess(broken, &taken, survey->options->guess);
    vec_free(&taken);
    survey->can_guess = found > 0 && !survey->options->guess;
    if (survey->can_guess)
        report_add(survey->report, "notes",
                   "%s: %ju tile%s that the index no longer lists may still lie in order. repair "
                   "--guess infers where.",
                   broken->path, found, plural(found));
    else if (found > 0)
        report_add(survey->report, "notes",
                   "%s: the places of %ju tile%s were inferred from their order in the file. Check "
                   "those rows, which the attribute " MARK_INFERRED " lists.",
                   broken->path, found, plural(found));
    report_rows(survey->report, "inferred_rows", broken->path, &broken->inferred);
}

static void report_breakage(json_t *report, const struct patient *patient)
{
    const struct index *index = &patient->index;
    const char *path = patient->path;
    if (patient->array.storage == STORAGE_CONTIGUOUS)
        report_add(report, "problems", "%s: its data runs past the end of the file.", path);
    if (index->bad_nodes > 0 && patient->salvaged == 0)
        report_add(report, "problems", "%s: its chunk index is broken, in %ju node%s.", path,
                   index->bad_nodes, plural(index->bad_nodes));
    if (patient->salvaged > 0)
        report_add(report, "problems",
                   "%s: its chunk index is broken. Surviving nodes still list %ju tile%s that "
                   "libhdf5 cannot find.",
                   path, patient->salvaged, plural(patient->salvaged));
    if (index->cut_tiles > 0)
        report_add(report, "problems", "%s: its index lists %ju tile%s past the end of the file.",
                   path, index->cut_tiles, plural(index->cut_tiles));
    if (patient->undecodable > 0)
        report_add(report, "problems", "%s: %ju tile%s cannot be decompressed.", path,
                   patient->undecodable, plural(patient->undecodable));
}

static void report_doubts(const struct survey *survey, const struct patient *patient)
{
    json_t *report = survey->report;
    bool suspect =
        survey->superblock.flags != 0 || survey->superblock.end > survey->draft.stored_end;
    if (patient->unchecked && (suspect || survey->options->read_all))
        report_add(report, "notes",
                   "%s: its tiles were not decompressed, for their filter or their size. Read its "
                   "last rows to check them.",
                   patient->path);
    if (patient->array.uses_heap && suspect)
        report_add(report, "notes",
                   "%s: its values of varying length were not checked. Read its last rows.",
                   patient->path);
    if (patient->named.count > 0) {
        char *text = ranges_text(&patient->named);
        report_add(report, "notes", "%s: its attribute " MARK_MISSING " names rows %s.",
                   patient->path, text);
        free(text);
    }
}

/* In a file that was closed, rows without tiles are the writer's own affair, unless it grew the
 * dataset for them. */
static void find_lost_rows(struct survey *survey, struct patient *patient)
{
    json_t *report = survey->report;
    bool broken = patient_is_broken(&survey->draft, patient);
    bool crashed = broken || survey->superblock.flags != 0;
    struct ranges gone = ranges_copy(&patient->absent);
    ranges_add_all(&gone, &patient->blank);
    report_dataset(report, patient->path, patient->array.rows,
                   patient->array.rows - ranges_size(&gone));
    vec_foreach (range, &patient->named)
        ranges_remove(&gone, *range);
    bool ahead = patient_can_grow(patient) && (crashed || patient->stored_rows > 0) &&
                 ranges_end(&gone) > patient->stored_rows;
    if (!crashed && (!ahead || survey->was_store)) {
        report_rows(report, "unwritten_rows", patient->path, &gone);
        vec_free(&gone);
        return;
    }
    patient->lost = gone;
    report_rows(report, "lost_rows", patient->path, &gone);
    if (broken)
        report_breakage(report, patient);
    else if (ahead)
        report_add(
            report, "problems",
            "%s: its shape is ahead of its data. It has %ju row%s, but those from %ju on were "
            "never stored, and read as the fill value.",
            patient->path, patient->array.rows, plural(patient->array.rows), patient->stored_rows);
    else if (gone.count > 0 && patient->absent.count > 0)
        report_add(report, "problems",
                   "%s: some rows were never stored, and read as the fill value.", patient->path);
    if (patient->blank.count > 0 && gone.count > 0)
        report_add(report, "problems",
                   "%s: the last rows of its stored data hold only zeros or fill. They count as "
                   "lost, since rows that were never written look the same.",
                   patient->path);
    if (ahead && crashed && !survey->was_store)
        patient->kept_rows = patient->stored_rows;
}

/* Datasets of one length probably belong together, so they keep one length. */
static uint64_t common_length(const struct survey *survey, const struct patient *patient)
{
    uint64_t rows = patient->kept_rows;
    for (size_t i = 0; i < survey->patients.count && rows < patient->array.rows; i++) {
        const struct patient *other = survey->patients.items[i];
        if (other->array.rank > 0 && other->array.rows == patient->array.rows)
            rows = MAX(rows, other->kept_rows);
    }
    return rows;
}

static void mend(struct survey *survey, const struct patient *patient)
{
    json_t *report = survey->report;
    const struct array *array = &patient->array;
    if (array->storage == STORAGE_TILED && patient_is_broken(&survey->draft, patient)) {
        index_rebuild(&patient->index);
        report_add(report, "fixes", "Give %s a new chunk index%s.", patient->path,
                   array->index == INDEX_BTREE1 ? "" : " (a version 1 B-tree, not fit for SWMR)");
    }
    uint64_t rows = common_length(survey, patient);
    if (rows < array->rows) {
        array_set_rows(&survey->draft, array, rows);
        report_add(report, "fixes", "Shorten %s to %ju row%s.", patient->path, rows, plural(rows));
    }
    if (patient->lost.count > 0)
        report_add(report, "fixes", "Name the lost rows of %s in its attribute " MARK_MISSING ".",
                   patient->path);
    child_progress();
}

void survey_rows(struct survey *survey)
{
    map_data(survey);
    guess(survey);
    vec_foreach (each, &survey->patients) {
        (*each)->kept_rows = (*each)->array.rows;
        patient_count_rows(&survey->draft, *each);
        find_lost_rows(survey, *each);
        report_doubts(survey, *each);
    }
    /* New metadata must not lie where cut-off contiguous data is still looked for. */
    survey->draft.end = MAX(survey->draft.end, ranges_end(&survey->data));
    vec_foreach (each, &survey->patients)
        mend(survey, *each);
}
