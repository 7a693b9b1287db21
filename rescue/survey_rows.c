#include "rescue/survey_rows.h"

#include "rescue/report.h"

#include <inttypes.h>

/* What is decided about one dataset. */
struct verdict {
    const char *path;
    const struct index *index;
    const struct array *array;
    const struct row_census *census;
    const struct ranges *named; /* the rows that the file itself names as missing */
    struct ranges lost;         /* and those that it does not name yet */
    uint64_t kept_rows;         /* axis 0 after the repair */
    bool can_read_more;
};

struct verdicts {
    struct verdict *items;
    size_t count, capacity;
};

static void report_breakage(json_t *report, const struct verdict *verdict)
{
    const struct index *index = verdict->index;
    const char *path = verdict->path;
    if (verdict->array->storage == STORAGE_CONTIGUOUS)
        report_add(report, "problems", "%s: its data runs past the end of the file.", path);
    if (index->bad_nodes > 0 && verdict->census->salvaged == 0)
        report_add(report, "problems", "%s: its chunk index is broken, in %" PRIu64 " node%s.",
                   path, index->bad_nodes, report_plural(index->bad_nodes));
    if (verdict->census->salvaged > 0)
        report_add(report, "problems",
                   "%s: its chunk index is broken. Surviving nodes still list %" PRIu64
                   " tile%s that "
                   "libhdf5 cannot find.",
                   path, verdict->census->salvaged, report_plural(verdict->census->salvaged));
    if (index->cut_tiles > 0)
        report_add(report, "problems",
                   "%s: its index lists %" PRIu64 " tile%s past the end of the file.", path,
                   index->cut_tiles, report_plural(index->cut_tiles));
}

/* Adds to `lost` those of `rows` that the file does not name yet. Returns whether there are any. */
static bool lose(struct verdict *verdict, const struct ranges *rows)
{
    struct ranges fresh = ranges_without(rows, verdict->named);
    ranges_add_all(&verdict->lost, &fresh);
    bool any = fresh.count > 0;
    vec_free(&fresh);
    return any;
}

static bool is_ahead(const struct verdict *verdict, const struct ranges *absent)
{
    return array_can_grow(verdict->array) && ranges_end(absent) > verdict->census->stored_rows;
}

/* After a crash, or with a broken index, nothing tells lost rows from those never written. */
static void lose_absent_rows(json_t *report, struct verdict *verdict, bool was_store)
{
    bool any = lose(verdict, &verdict->census->absent), ahead = is_ahead(verdict, &verdict->lost);
    if (verdict->census->broken)
        report_breakage(report, verdict);
    else if (ahead && verdict->census->undecodable == 0)
        report_add(report, "problems",
                   "%s: its shape is ahead of its data. It has %" PRIu64
                   " row%s, but those from %" PRIu64 " on "
                   "were never stored, and read as the fill value.",
                   verdict->path, verdict->array->rows, report_plural(verdict->array->rows),
                   verdict->census->stored_rows);
    else if (any && verdict->census->undecodable == 0)
        report_add(report, "problems",
                   "%s: some rows were never stored, and read as the fill value.", verdict->path);
    if (ahead && !was_store)
        verdict->kept_rows = verdict->census->stored_rows;
}

/* In a file that was closed, rows without tiles are the writer's own affair. */
static void report_unwritten_rows(json_t *report, const struct verdict *verdict)
{
    struct ranges unwritten = ranges_without(&verdict->census->absent, verdict->named);
    ranges_remove_all(&unwritten, &verdict->census->dropped);
    report_rows(report, "unwritten_rows", verdict->path, &unwritten);
    if (unwritten.count > 0 && verdict->census->sparse)
        report_add(report, "notes",
                   "%s is sparse: parts of the rows that count as never written do hold data.",
                   verdict->path);
    else if (verdict->census->stored_rows > 0 &&
             ranges_contain(&unwritten, verdict->census->stored_rows))
        report_add(report, "notes",
                   "%s: its rows from %" PRIu64
                   " on are not written yet, and read as the fill value.",
                   verdict->path, verdict->census->stored_rows);
    vec_free(&unwritten);
}

/* But for the tiles that were dropped, these rows keep their bytes, and are only named. */
static void lose_stored_rows(json_t *report, struct verdict *verdict)
{
    const char *path = verdict->path;
    lose(verdict, &verdict->census->dropped);
    if (verdict->census->undecodable > 0)
        report_add(report, "problems", "%s: %" PRIu64 " tile%s cannot be decompressed.", path,
                   verdict->census->undecodable, report_plural(verdict->census->undecodable));
    if (lose(verdict, &verdict->census->stale))
        report_add(
            report, "problems",
            "%s: the index may be out of date for some tiles. They count as lost, since other "
            "rows may have taken their place.",
            path);
    if (lose(verdict, &verdict->census->suspect.wiped))
        report_add(report, "problems",
                   "%s: some rows lie in a run of zeros that also covers damaged metadata or "
                   "tiles, so those zeros are no data.",
                   path);
    if (lose(verdict, &verdict->census->suspect.blank))
        report_add(report, "problems",
                   "%s: the last rows of its stored data hold only zeros or fill. They count as "
                   "lost, since rows that were never written look the same.",
                   path);
    lose(verdict, &verdict->census->suspect.bad_values);
    uint64_t count = ranges_size(&verdict->census->suspect.bad_values);
    if (count > 0)
        report_hopeless(report,
                        "%s: %" PRIu64
                        " row%s cannot be read, since the heap that holds strings and other "
                        "values of varying length is damaged.",
                        path, count, report_plural(count));
}

static void report_unread_rows(json_t *report, struct verdict *verdict)
{
    struct ranges unread = ranges_without(&verdict->census->suspect.unread, &verdict->lost);
    ranges_remove_all(&unread, verdict->named);
    ranges_remove_all(&unread, &verdict->census->inferred);
    char *obstacle = unread.count > 0 ? contents_obstacle(verdict->array) : NULL;
    if (obstacle != NULL)
        report_add(report, "notes",
                   "%s: not even --read-all checks its values, since %s. To check them, read them "
                   "with the program that wrote them.",
                   verdict->path, obstacle);
    verdict->can_read_more = unread.count > 0 && obstacle == NULL;
    free(obstacle);

    /* The next try may succeed, so they are not lost. */
    if (verdict->census->suspect.unreadable.count > 0)
        report_hopeless(report,
                        "%s: the disk failed to read rows %s (%s). Copy the file to a sound disk.",
                        verdict->path, ranges_text(&verdict->census->suspect.unreadable).text,
                        strerror(verdict->census->suspect.read_error));
    ranges_add_all(&unread, &verdict->census->suspect.unreadable);
    report_rows(report, "unchecked_rows", verdict->path, &unread);
    vec_free(&unread);
}

static uint64_t count_intact_rows(const struct verdict *verdict)
{
    const struct ranges *others[] = {&verdict->census->absent,
                                     &verdict->lost,
                                     verdict->named,
                                     &verdict->census->suspect.unread,
                                     &verdict->census->suspect.unreadable,
                                     &verdict->census->inferred};
    struct ranges intact = {0};
    ranges_add(&intact, (struct range){0, verdict->array->rows});
    for (size_t i = 0; i < COUNT_OF(others); i++)
        ranges_remove_all(&intact, others[i]);
    uint64_t count = ranges_size(&intact);
    vec_free(&intact);
    return count;
}

static void judge(json_t *report, struct verdict *verdict, bool unclean, bool was_store)
{
    verdict->kept_rows = verdict->array->rows;
    if (verdict->census->broken || verdict->census->placed || unclean)
        lose_absent_rows(report, verdict, was_store);
    else
        report_unwritten_rows(report, verdict);
    lose_stored_rows(report, verdict);
    report_rows(report, "lost_rows", verdict->path, &verdict->lost);
    report_rows(report, "inferred_rows", verdict->path, &verdict->census->inferred);
    report_unread_rows(report, verdict);
    report_dataset(report, verdict->path, verdict->array->rows, count_intact_rows(verdict));
    if (verdict->named->count > 0)
        report_add(report, "notes", "%s: its attribute " MARK_MISSING " names rows %s.",
                   verdict->path, ranges_text(verdict->named).text);
    draft_progress(verdict->index->draft);
}

/* Datasets of one length probably belong together, so they keep one length. */
static uint64_t common_length(const struct verdicts *all, const struct verdict *verdict)
{
    uint64_t rows = verdict->kept_rows;
    for (size_t i = 0; i < all->count && rows < verdict->array->rows; i++) {
        const struct verdict *other = &all->items[i];
        if (other->array->rank > 0 && other->array->rows == verdict->array->rows)
            rows = MAX(rows, other->kept_rows);
    }
    return rows;
}

static void mend(json_t *report, const struct verdicts *all, const struct verdict *verdict)
{
    const struct array *array = verdict->array;
    if (array->storage == STORAGE_CONTIGUOUS && verdict->census->placed) {
        array_set_address(verdict->index->draft, array, array->address);
        report_add(report, "fixes", "Say where the data of %s lies.", verdict->path);
    }
    if (array->storage == STORAGE_TILED &&
        (verdict->census->broken || verdict->census->placed || verdict->census->undecodable > 0)) {
        index_rebuild(verdict->index);
        report_add(report, "fixes", "Give %s a new chunk index%s.", verdict->path,
                   array->index == INDEX_BTREE1 ? "" : " (a version 1 B-tree, not fit for SWMR)");
    }
    uint64_t rows = common_length(all, verdict);
    if (rows != array->header_rows) {
        array_set_rows(verdict->index->draft, array, rows);
        report_add(report, "fixes", "%s %s to %" PRIu64 " row%s.",
                   rows < array->header_rows ? "Shorten" : "Lengthen", verdict->path, rows,
                   report_plural(rows));
    }
    if (verdict->lost.count > 0)
        report_add(report, "fixes", "Name the lost rows of %s in its attribute " MARK_MISSING ".",
                   verdict->path);
    draft_progress(verdict->index->draft);
}

bool survey_rows(const struct inventory *inventory, bool unclean, json_t *report)
{
    struct verdicts all = {0};
    bool can_read_more = false;
    vec_foreach (dataset, &inventory->datasets) {
        inspection_count_rows(dataset->inspection);
        const struct index *index = inspection_index(dataset->inspection);
        struct verdict verdict = {.path = dataset->path,
                                  .index = index,
                                  .array = index->array,
                                  .census = inspection_census(dataset->inspection),
                                  .named = row_marks_missing(dataset->marks)};
        judge(report, &verdict, unclean, inventory->was_store);
        row_marks_plan(dataset->marks, &verdict.lost, &verdict.census->inferred);
        can_read_more |= verdict.can_read_more;
        vec_push(&all, verdict);
    }
    vec_foreach (verdict, &all) {
        mend(report, &all, verdict);
        vec_free(&verdict->lost);
    }
    vec_free(&all);
    if (report_count(report, "inferred_rows") > 0)
        report_add(report, "notes",
                   "Nothing proves the places of the inferred rows. Check those rows, which each "
                   "dataset's attribute " MARK_INFERRED " lists.");
    return can_read_more;
}
