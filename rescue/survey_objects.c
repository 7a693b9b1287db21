#include "rescue/survey_objects.h"

#include "daemon/h5/edit.h"
#include "daemon/h5/walk.h"
#include "rescue/report.h"

struct traversal {
    struct h5_reader *reader;
    struct draft *draft;
    const struct superblock *superblock;
    const struct survivors *survivors;
    struct contents *contents;
    json_t *report;
    struct inventory inventory;
};

static void visit_group(struct traversal *traversal, struct h5_walk *walk, struct h5_link link)
{
    struct error err = {0};
    if (h5_walk_descend(walk, &err) == 0) {
        ranges_gather(&traversal->inventory.first.sound_groups,
                      (struct range){link.address, link.address + 1});
        return;
    }
    report_hopeless(traversal->report,
                    "%s: the group's list of members is damaged (%s). Members that it no longer "
                    "names are out of reach.",
                    link.path, err.message);
    traversal->inventory.incomplete = traversal->inventory.first.distrust = true;
    error_clear(&err);
}

static void report_unchecked(json_t *report, const char *path, const struct array *array)
{
    if (array->rows == 0)
        return; /* or its shape is not known */
    struct ranges rows = {0};
    ranges_add(&rows, (struct range){0, array->rows});
    report_dataset(report, path, array->rows, 0);
    report_rows(report, "unchecked_rows", path, &rows);
    vec_free(&rows);
}

/* Returns whether the header says where the values lie. */
static bool read_header(struct traversal *traversal, const char *path, struct object object,
                        struct array *array)
{
    json_t *report = traversal->report;
    enum array_state state = array_read(object, array);
    if (state == ARRAY_GARBLED) {
        report_hopeless(report, "%s: its shape or layout is damaged.", path);
        return false;
    }
    if (state == ARRAY_UNSUPPORTED) {
        if (draft_stored_end(traversal->draft) < traversal->superblock->end)
            report_hopeless(report,
                            "%s may have lost rows, which would read as zeros. It was not checked: "
                            "its layout is a rare one.",
                            path);
        else
            report_add(report, "notes", "%s was not checked: its layout is a rare one.", path);
        report_unchecked(report, path, array);
        return false;
    }
    const char *mismatch = array_read_type(traversal->draft, array);
    if (mismatch != NULL) {
        report_hopeless(report, "%s: %s.", path, mismatch);
        report_unchecked(report, path, array);
        return false;
    }
    const char *refusal = array_find_refusal(array);
    if (refusal != NULL)
        report_hopeless(report,
                        "%s: %s, so HDF5 2 refuses to open it. An earlier version may still read "
                        "it, and copy its values to a new file.",
                        path, refusal);
    return true;
}

static void visit_dataset(struct traversal *traversal, const char *path, struct object object,
                          bool later_attrs)
{
    struct array array;
    if (!read_header(traversal, path, object, &array)) {
        array_free(&array);
        return;
    }
    struct found_dataset found = {.path = memory_string(path)};
    found.inspection = inspection_new(traversal->draft, traversal->superblock->node_capacity,
                                      traversal->survivors, traversal->contents, array);
    traversal->inventory.incomplete |= inspection_index(found.inspection)->bad_nodes > 0;
    found.marks = row_marks_read(traversal->reader, found.path,
                                 &inspection_index(found.inspection)->array->object, later_attrs,
                                 traversal->inventory.was_store);
    vec_push(&traversal->inventory.datasets, found);
}

static void check_attribute_values(struct traversal *traversal, const char *path,
                                   const struct object *object)
{
    char *name = contents_find_damaged_attribute(traversal->contents, object);
    if (name != NULL)
        report_hopeless(traversal->report,
                        "%s: its attribute %s cannot be read, since the heap that holds its value "
                        "is damaged.",
                        path, name);
    free(name);
}

static void visit(struct traversal *traversal, struct h5_walk *walk, struct h5_link link)
{
    struct object object;
    if (link.address < ADDRESS_LIMIT)
        ranges_gather(&traversal->inventory.first.reached,
                      (struct range){link.address, link.address + 1});
    if (!(traversal->survivors != NULL ? object_read_changed
                                       : object_read)(traversal->draft, link.address, &object)) {
        object_clear(&object);
        report_hopeless(traversal->report, "%s: its header is damaged, so it cannot be opened.",
                        link.path);
        traversal->inventory.incomplete = true;
        return;
    }
    ranges_add_all(&traversal->inventory.headers, &object.space);
    struct error err = {0};
    if (h5_reader_check_attrs(traversal->reader, link.path, &err) != 0 && err.code == ERROR_CORRUPT)
        report_hopeless(traversal->report, "%s: libhdf5 cannot read its attributes (%s).",
                        link.path, err.message);
    bool later_attrs = err.code == ERROR_UNSUPPORTED;
    error_clear(&err);
    check_attribute_values(traversal, link.path, &object);

    if (object_find(&object, MESSAGE_LAYOUT) != NULL) {
        visit_dataset(traversal, link.path, object, later_attrs);
        return;
    }
    if (object_is_group(&object))
        visit_group(traversal, walk, link);
    object_clear(&object);
}

struct inventory survey_objects(struct h5_reader *reader, const struct survivors *survivors,
                                struct contents *contents, json_t *report)
{
    struct traversal traversal = {.reader = reader,
                                  .draft = h5_reader_draft(reader),
                                  .superblock = h5_reader_superblock(reader),
                                  .survivors = survivors,
                                  .contents = contents,
                                  .report = report,
                                  .inventory.was_store =
                                      h5_reader_has_attr(reader, "/", MARK_STORE)};
    struct h5_walk *walk = h5_walk_new(reader, H5_EVERY_OBJECT);
    for (struct h5_link link; h5_walk_next(walk, &link);)
        visit(&traversal, walk, link);
    h5_walk_free(walk);
    ranges_merge(&traversal.inventory.first.reached);
    ranges_merge(&traversal.inventory.first.sound_groups);
    return traversal.inventory;
}

void inventory_clear(struct inventory *inventory)
{
    vec_foreach (dataset, &inventory->datasets)
        inspection_free(dataset->inspection);
    vec_free(&inventory->datasets);
    vec_free(&inventory->headers);
    vec_free(&inventory->first.reached);
    vec_free(&inventory->first.sound_groups);
}
