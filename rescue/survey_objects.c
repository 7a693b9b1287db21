/* The second step of a survey: a walk over every object, once each. */
#include "base/text.h"
#include "daemon/adopt/child.h"
#include "daemon/format/attribute.h"
#include "daemon/h5/walk.h"
#include "rescue/report.h"
#include "rescue/survey.h"

/* A header that was never written lies near the end of the file, if past it. */
#define DANGLING_REACH GIB

static void visit_group(struct survey *survey, struct h5_walk *walk, const char *path)
{
    struct error err = {0};
    if (h5_walk_descend(walk, &err) != 0)
        report_hopeless(survey->report,
                        "%s: the group's list of members is damaged (%s). Members that it no "
                        "longer names are out of reach.",
                        path, err.message);
    error_clear(&err);
}

static void report_unchecked(const struct survey *survey, const struct patient *patient)
{
    const struct array *array = &patient->array;
    if (array->rows == 0)
        return; /* or its shape is not known */
    struct ranges rows = {0};
    ranges_add(&rows, (struct range){0, array->rows});
    report_dataset(survey->report, patient->path, array->rows, 0);
    report_rows(survey->report, "unchecked_rows", patient->path, &rows);
    vec_free(&rows);
}

/* Returns whether the header says where the values lie. */
static bool read_header(struct survey *survey, struct object object, struct patient *patient)
{
    json_t *report = survey->report;
    const char *path = patient->path;
    enum array_state state = array_read(object, &patient->array);
    if (state == ARRAY_GARBLED) {
        report_hopeless(report, "%s: its shape or layout is damaged.", path);
        return false;
    }
    if (state == ARRAY_UNSUPPORTED) {
        if (draft_stored_end(survey->draft) < survey->superblock.end)
            report_hopeless(report,
                            "%s may have lost rows, which would read as zeros. It was not checked: "
                            "its layout is a rare one.",
                            path);
        else
            report_add(report, "notes", "%s was not checked: its layout is a rare one.", path);
        report_unchecked(survey, patient);
        return false;
    }
    const char *mismatch = patient_read_type(survey->draft, patient);
    if (mismatch != NULL) {
        report_hopeless(report, "%s: %s.", path, mismatch);
        report_unchecked(survey, patient);
        return false;
    }
    const char *refusal = patient_find_refusal(patient);
    if (refusal != NULL)
        report_hopeless(report,
                        "%s: %s, so HDF5 2 refuses to open it. An earlier version may still read "
                        "it, and copy its values to a new file.",
                        path, refusal);
    return true;
}

static void visit_dataset(struct survey *survey, const char *path, struct object object,
                          bool later_attrs)
{
    struct patient *patient = memory_zeroed(sizeof *patient);
    patient->path = memory_string(path);
    patient->later_attrs = later_attrs;
    if (!read_header(survey, object, patient)) {
        patient_free(patient);
        return;
    }
    patient_examine(&survey->examination, patient);
    survey_read_marks(survey, patient);
    vec_push(&survey->patients, patient);
}

static void check_attribute_values(struct survey *survey, const char *path,
                                   const struct object *object)
{
    heaps_set_allowance(survey->examination.heaps, UINT64_MAX);
    char *name = attribute_find_damaged(survey->draft, survey->examination.heaps, object);
    if (name != NULL)
        report_hopeless(survey->report,
                        "%s: its attribute %s cannot be read, since the heap that holds its value "
                        "is damaged.",
                        path, name);
    free(name);
}

static void visit_unreadable(struct survey *survey, struct h5_link entry)
{
    if (entry.address > draft_end(survey->draft) + DANGLING_REACH ||
        !object_make_blank(survey->draft, entry.address)) {
        report_hopeless(survey->report, "%s: its header is damaged, so it cannot be opened.",
                        entry.path);
        return;
    }
    report_add(survey->report, "problems",
               "%s is lost: its name is listed, but its header never reached the disk.",
               entry.path);
    report_add(survey->report, "fixes", "Remove the name %s.", entry.path);
    vec_push(&survey->dangling, (struct entry){memory_string(entry.path), entry.address});
}

static void visit(struct survey *survey, struct h5_walk *walk, struct h5_link entry)
{
    struct object object;
    if (!object_read(survey->draft, entry.address, &object)) {
        object_clear(&object);
        visit_unreadable(survey, entry);
        return;
    }
    ranges_add_all(&survey->headers, &object.space);
    struct error err = {0};
    if (h5_reader_check_attrs(survey->reader, entry.path, &err) != 0 && err.code == ERROR_CORRUPT)
        report_hopeless(survey->report, "%s: libhdf5 cannot read its attributes (%s).", entry.path,
                        err.message);
    bool later_attrs = err.code == ERROR_UNSUPPORTED;
    error_clear(&err);
    check_attribute_values(survey, entry.path, &object);

    if (object_find(&object, MESSAGE_LAYOUT) != NULL) {
        visit_dataset(survey, entry.path, object, later_attrs);
        return;
    }
    if (object_find(&object, MESSAGE_SYMBOL_TABLE) || object_find(&object, MESSAGE_LINK_INFO))
        visit_group(survey, walk, entry.path);
    object_clear(&object);
}

void survey_objects(struct survey *survey)
{
    survey->examination = (struct examination){.draft = survey->draft,
                                               .node_capacity = survey->superblock.node_capacity,
                                               .unclean = survey->superblock.flags != 0,
                                               .read_all = survey->options->read_all,
                                               .heaps = heaps_new(survey->draft)};
    survey->was_store = h5_reader_has_attr(survey->reader, "/", MARK_STORE);
    struct h5_walk *walk = h5_walk_new(survey->reader, H5_EVERY_OBJECT);
    for (struct h5_link link; h5_walk_next(walk, &link);)
        visit(survey, walk, link);
    h5_walk_free(walk);
}
