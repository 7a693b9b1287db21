/* The fourth step of a survey: which rows are lost, and what to do about their datasets. */
#include "daemon/adopt/child.h"
#include "rescue/report.h"
#include "rescue/survey.h"

static void report_breakage(json_t *report, const struct patient *patient)
{
    const struct index *index = &patient->index;
    const char *path = patient->path;
    if (patient->array.storage == STORAGE_CONTIGUOUS)
        report_add(report, "problems", "%s: its data runs past the end of the file.", path);
    if (index->bad_nodes > 0 && patient->salvaged == 0)
        report_add(report, "problems", "%s: its chunk index is broken, in %ju node%s.", path,
                   index->bad_nodes, report_plural(index->bad_nodes));
    if (patient->salvaged > 0)
        report_add(report, "problems",
                   "%s: its chunk index is broken. Surviving nodes still list %ju tile%s that "
                   "libhdf5 cannot find.",
                   path, patient->salvaged, report_plural(patient->salvaged));
    if (index->cut_tiles > 0)
        report_add(report, "problems", "%s: its index lists %ju tile%s past the end of the file.",
                   path, index->cut_tiles, report_plural(index->cut_tiles));
}

/* Adds to `lost` those of `rows` that the file does not name yet. Returns whether there are any. */
static bool lose(struct patient *patient, const struct ranges *rows)
{
    struct ranges fresh = ranges_copy(rows);
    ranges_remove_all(&fresh, &patient->named);
    ranges_add_all(&patient->lost, &fresh);
    bool any = fresh.count > 0;
    vec_free(&fresh);
    return any;
}

static bool is_ahead(const struct patient *patient, const struct ranges *absent)
{
    return patient_can_grow(patient) && ranges_end(absent) > patient->stored_rows;
}

/* After a crash, or with a broken index, nothing tells lost rows from those never written. */
static void lose_absent_rows(struct survey *survey, struct patient *patient, bool broken)
{
    json_t *report = survey->report;
    bool any = lose(patient, &patient->absent), ahead = is_ahead(patient, &patient->lost);
    if (broken)
        report_breakage(report, patient);
    else if (ahead && patient->undecodable == 0)
        report_add(report, "problems",
                   "%s: its shape is ahead of its data. It has %ju row%s, but those from %ju on "
                   "were never stored, and read as the fill value.",
                   patient->path, patient->array.rows, report_plural(patient->array.rows),
                   patient->stored_rows);
    else if (any && patient->undecodable == 0)
        report_add(report, "problems",
                   "%s: some rows were never stored, and read as the fill value.", patient->path);
    if (ahead && !survey->was_store)
        patient->kept_rows = patient->stored_rows;
}

/* In a file that was closed, rows without tiles are the writer's own affair. */
static void report_unwritten_rows(const struct survey *survey, const struct patient *patient)
{
    struct ranges unwritten = ranges_copy(&patient->absent);
    ranges_remove_all(&unwritten, &patient->named);
    ranges_remove_all(&unwritten, &patient->dropped);
    report_rows(survey->report, "unwritten_rows", patient->path, &unwritten);
    if (unwritten.count > 0 && patient->sparse)
        report_add(survey->report, "notes",
                   "%s is sparse: parts of the rows that count as never written do hold data.",
                   patient->path);
    else if (patient->stored_rows > 0 && ranges_contain(&unwritten, patient->stored_rows))
        report_add(survey->report, "notes",
                   "%s: its rows from %ju on are not written yet, and read as the fill value.",
                   patient->path, patient->stored_rows);
    vec_free(&unwritten);
}

/* But for the tiles that were dropped, these rows keep their bytes, and are only named. */
static void lose_stored_rows(json_t *report, struct patient *patient)
{
    const char *path = patient->path;
    lose(patient, &patient->dropped);
    if (patient->undecodable > 0)
        report_add(report, "problems", "%s: %ju tile%s cannot be decompressed.", path,
                   patient->undecodable, report_plural(patient->undecodable));
    if (lose(patient, &patient->stale))
        report_add(report, "problems",
                   "%s: some tiles are shorter than its index says. They count as lost, since "
                   "other rows may have taken their place.",
                   path);
    if (lose(patient, &patient->wiped))
        report_add(report, "problems",
                   "%s: some rows lie in a run of zeros that also covers damaged metadata or "
                   "tiles, so those zeros are no data.",
                   path);
    if (lose(patient, &patient->blank))
        report_add(report, "problems",
                   "%s: the last rows of its stored data hold only zeros or fill. They count as "
                   "lost, since rows that were never written look the same.",
                   path);
    lose(patient, &patient->bad_values);
    uint64_t count = ranges_size(&patient->bad_values);
    if (count > 0)
        report_hopeless(report,
                        "%s: %ju row%s cannot be read, since the heap that holds strings and other "
                        "values of varying length is damaged.",
                        path, count, report_plural(count));
}

static void report_unread_rows(struct survey *survey, const struct patient *patient)
{
    json_t *report = survey->report;
    struct ranges unread = ranges_copy(&patient->unread);
    ranges_remove_all(&unread, &patient->lost);
    ranges_remove_all(&unread, &patient->named);
    ranges_remove_all(&unread, &patient->inferred);
    char *obstacle = unread.count > 0 ? patient_obstacle(patient) : NULL;
    if (obstacle != NULL)
        report_add(report, "notes",
                   "%s: not even --read-all checks its values, since %s. To check them, read them "
                   "with the program that wrote them.",
                   patient->path, obstacle);
    survey->advice.can_read_more |= unread.count > 0 && obstacle == NULL;
    free(obstacle);

    /* The next try may succeed, so they are not lost. */
    if (patient->unreadable.count > 0) {
        char *text = ranges_text(&patient->unreadable);
        report_hopeless(report,
                        "%s: the disk failed to read rows %s (%s). Copy the file to a sound disk.",
                        patient->path, text, strerror(patient->read_error));
        free(text);
    }
    ranges_add_all(&unread, &patient->unreadable);
    report_rows(report, "unchecked_rows", patient->path, &unread);
    vec_free(&unread);
}

static uint64_t count_intact_rows(const struct patient *patient)
{
    const struct ranges *others[] = {&patient->absent, &patient->lost,       &patient->named,
                                     &patient->unread, &patient->unreadable, &patient->inferred};
    struct ranges intact = {0};
    ranges_add(&intact, (struct range){0, patient->array.rows});
    for (size_t i = 0; i < COUNT_OF(others); i++)
        ranges_remove_all(&intact, others[i]);
    uint64_t count = ranges_size(&intact);
    vec_free(&intact);
    return count;
}

static void judge(struct survey *survey, struct patient *patient)
{
    json_t *report = survey->report;
    patient->kept_rows = patient->array.rows;
    patient_count_rows(survey->draft, patient);
    bool broken = patient_is_broken(survey->draft, patient);
    if (broken || survey->examination.unclean)
        lose_absent_rows(survey, patient, broken);
    else
        report_unwritten_rows(survey, patient);
    lose_stored_rows(report, patient);
    report_rows(report, "lost_rows", patient->path, &patient->lost);
    report_unread_rows(survey, patient);
    report_dataset(report, patient->path, patient->array.rows, count_intact_rows(patient));
    if (patient->named.count > 0) {
        char *text = ranges_text(&patient->named);
        report_add(report, "notes", "%s: its attribute " MARK_MISSING " names rows %s.",
                   patient->path, text);
        free(text);
    }
    child_progress();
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
    if (array->storage == STORAGE_TILED &&
        (patient_is_broken(survey->draft, patient) || patient->undecodable > 0)) {
        index_rebuild(&patient->index);
        report_add(report, "fixes", "Give %s a new chunk index%s.", patient->path,
                   array->index == INDEX_BTREE1 ? "" : " (a version 1 B-tree, not fit for SWMR)");
    }
    uint64_t rows = common_length(survey, patient);
    if (rows < array->rows) {
        array_set_rows(survey->draft, array, rows);
        report_add(report, "fixes", "Shorten %s to %ju row%s.", patient->path, rows,
                   report_plural(rows));
    }
    if (patient->lost.count > 0)
        report_add(report, "fixes", "Name the lost rows of %s in its attribute " MARK_MISSING ".",
                   patient->path);
    child_progress();
}

void survey_rows(struct survey *survey)
{
    vec_foreach (each, &survey->patients)
        judge(survey, *each);
    /* New metadata must not lie where cut-off contiguous data is still looked for. */
    draft_extend(survey->draft, ranges_end(&survey->data));
    vec_foreach (each, &survey->patients)
        mend(survey, *each);
}
