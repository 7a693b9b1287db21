#include "rescue/row_marks.h"

#include "base/endian.h"
#include "daemon/format/attribute.h"
#include "daemon/h5/edit.h"
#include "rescue/report.h"

#include <inttypes.h>

/* An attribute in HDF5's default format is under 64 KiB. */
#define RANGE_COUNT_LIMIT 4000

struct row_marks {
    const char *path;
    const struct object *header;
    bool later_format;
    uint64_t unit; /* the rows that a number in the attributes stands for, or 0 if that varies */
    struct ranges missing, lost, inferred;
};

static struct buffer read_attr(struct h5_reader *reader, const struct row_marks *marks,
                               const char *name)
{
    return marks->later_format ? attribute_get(marks->header, name)
                               : h5_reader_get_attr(reader, marks->path, name);
}

static struct ranges read_ranges(struct h5_reader *reader, const struct row_marks *marks,
                                 const char *name)
{
    struct ranges set = {0};
    struct buffer bytes = read_attr(reader, marks, name);
    for (size_t at = 0; at + 16 <= bytes.count; at += 16) {
        uint64_t first = load64(bytes.items + at), last = load64(bytes.items + at + 8);
        if (first <= last && last < NUMBER_LIMIT)
            ranges_add(&set, (struct range){first, last + 1});
    }
    vec_free(&bytes);
    return set;
}

static uint64_t read_chunk_rows(struct h5_reader *reader, const struct row_marks *marks)
{
    struct buffer text = read_attr(reader, marks, MARK_LAYOUT);
    json_t *layout = json_loadb(text.items, text.count, 0, NULL);
    const json_t *rows = json_object_get(layout, "rows");
    uint64_t count = json_is_string(rows) ? 0 : (uint64_t)MAX(json_integer_value(rows), 1);
    json_decref(layout);
    vec_free(&text);
    return count;
}

static int add_rows(const struct row_marks *marks, struct draft *draft, struct h5_reader *reader,
                    const char *name, const struct ranges *rows, json_t *report, struct error *err)
{
    uint64_t unit = marks->unit;
    if (rows->count == 0 || unit == 0)
        return 0;
    struct ranges all = read_ranges(reader, marks, name);
    vec_foreach (range, rows)
        ranges_add(&all, (struct range){range->start / unit, divide_up(range->stop, unit)});
    if (all.count > RANGE_COUNT_LIMIT) {
        struct range rest = {all.items[RANGE_COUNT_LIMIT - 1].start, ranges_end(&all)};
        ranges_add(&all, rest);
        report_add(report, "notes",
                   "%s: %s has room for %d ranges, so it names everything from %" PRIu64
                   " to %" PRIu64 ".",
                   marks->path, name, RANGE_COUNT_LIMIT, rest.start, rest.stop - 1);
    }
    struct buffer numbers = {0};
    vec_foreach (range, &all) {
        put_number(&numbers, range->start, 8);
        put_number(&numbers, range->stop - 1, 8);
    }
    int result = 0;
    if (marks->later_format)
        attribute_set(draft, marks->header->address, name, &numbers);
    else
        result = h5_reader_set_attr(reader, marks->path, name, &numbers, err);
    vec_free(&numbers);
    vec_free(&all);
    return result;
}

struct row_marks *row_marks_read(struct h5_reader *reader, const char *path,
                                 const struct object *header, bool later_format, bool was_store)
{
    struct row_marks marks = {.path = path, .header = header, .later_format = later_format};
    marks.unit = was_store ? read_chunk_rows(reader, &marks) : 1;
    struct ranges named = read_ranges(reader, &marks, MARK_MISSING);
    vec_foreach (range, &named)
        if (marks.unit > 0 && range->stop <= NUMBER_LIMIT / marks.unit)
            ranges_add(&marks.missing,
                       (struct range){range->start * marks.unit, range->stop * marks.unit});
    vec_free(&named);
    return memory_copy(&marks, sizeof marks);
}

const struct ranges *row_marks_missing(const struct row_marks *marks)
{
    return &marks->missing;
}

void row_marks_plan(struct row_marks *marks, const struct ranges *lost,
                    const struct ranges *inferred)
{
    ranges_add_all(&marks->lost, lost);
    ranges_add_all(&marks->inferred, inferred);
}

int row_marks_write(const struct row_marks *marks, struct draft *draft, struct h5_reader *reader,
                    json_t *report, struct error *err)
{
    draft_progress(draft);
    if (marks->later_format == (reader == NULL) &&
        (add_rows(marks, draft, reader, MARK_MISSING, &marks->lost, report, err) != 0 ||
         add_rows(marks, draft, reader, MARK_INFERRED, &marks->inferred, report, err) != 0))
        return error_wrap(err, "%s", marks->path);
    return 0;
}
