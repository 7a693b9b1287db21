/* The attributes that name rows. In a file that was once a store they count chunks instead. */
#include "base/endian.h"
#include "daemon/adopt/child.h"
#include "daemon/format/attribute.h"
#include "rescue/report.h"
#include "rescue/survey.h"

/* An attribute in HDF5's default format is under 64 KiB. */
#define RANGE_COUNT_LIMIT 4000

static struct buffer read_attr(const struct survey *survey, const struct patient *patient,
                               const char *name)
{
    return patient->later_attrs ? attribute_get(&patient->array.object, name)
                                : h5_reader_get_attr(survey->reader, patient->path, name);
}

static struct ranges read_ranges(const struct survey *survey, const struct patient *patient,
                                 const char *name)
{
    struct ranges set = {0};
    struct buffer bytes = read_attr(survey, patient, name);
    for (size_t at = 0; at + 16 <= bytes.count; at += 16) {
        uint64_t first = load64(bytes.items + at), last = load64(bytes.items + at + 8);
        if (first <= last && last < NUMBER_LIMIT)
            ranges_add(&set, (struct range){first, last + 1});
    }
    vec_free(&bytes);
    return set;
}

static uint64_t read_chunk_rows(const struct survey *survey, const struct patient *patient)
{
    struct buffer text = read_attr(survey, patient, MARK_LAYOUT);
    json_t *layout = json_loadb(text.items, text.count, 0, NULL);
    const json_t *rows = json_object_get(layout, "rows");
    uint64_t count = json_is_string(rows) ? 0 : (uint64_t)MAX(json_integer_value(rows), 1);
    json_decref(layout);
    vec_free(&text);
    return count;
}

void survey_read_marks(const struct survey *survey, struct patient *patient)
{
    uint64_t unit = patient->mark_rows = survey->was_store ? read_chunk_rows(survey, patient) : 1;
    struct ranges missing = read_ranges(survey, patient, MARK_MISSING);
    vec_foreach (range, &missing)
        if (unit > 0 && range->stop <= NUMBER_LIMIT / unit)
            ranges_add(&patient->named, (struct range){range->start * unit, range->stop * unit});
    vec_free(&missing);
}

static int add_rows(struct survey *survey, const struct patient *patient, const char *name,
                    const struct ranges *rows, struct error *err)
{
    uint64_t unit = patient->mark_rows;
    if (rows->count == 0 || unit == 0)
        return 0;
    struct ranges all = read_ranges(survey, patient, name);
    vec_foreach (range, rows)
        ranges_add(&all, (struct range){range->start / unit, divide_up(range->stop, unit)});
    if (all.count > RANGE_COUNT_LIMIT) {
        struct range rest = {all.items[RANGE_COUNT_LIMIT - 1].start, ranges_end(&all)};
        ranges_add(&all, rest);
        report_add(survey->report, "notes",
                   "%s: %s has room for %d ranges, so it names everything from %ju to %ju.",
                   patient->path, name, RANGE_COUNT_LIMIT, rest.start, rest.stop - 1);
    }
    struct buffer numbers = {0};
    vec_foreach (range, &all) {
        put_number(&numbers, range->start, 8);
        put_number(&numbers, range->stop - 1, 8);
    }
    int result = 0;
    if (patient->later_attrs)
        attribute_set(survey->draft, patient->array.object.address, name, &numbers);
    else
        result = h5_reader_set_attr(survey->reader, patient->path, name, &numbers, err);
    vec_free(&numbers);
    vec_free(&all);
    return result;
}

int survey_write_marks(struct survey *survey, bool later_attrs, struct error *err)
{
    vec_foreach (each, &survey->patients) {
        const struct patient *patient = *each;
        if (patient->later_attrs == later_attrs &&
            (add_rows(survey, patient, MARK_MISSING, &patient->lost, err) != 0 ||
             add_rows(survey, patient, MARK_INFERRED, &patient->inferred, err) != 0))
            return error_wrap(err, "%s", patient->path);
        child_progress();
    }
    return 0;
}
