/* The second step of a survey: a walk over every object, once each. */
#include "daemon/rescue/child.h"
#include "daemon/rescue/report.h"
#include "daemon/rescue/survey.h"
#include "proto/text.h"

/* A header that was never written lies near the end of the file, if past it. */
#define DANGLING_REACH GIB

struct walk {
    struct survey *survey;
    const char *group; /* the one being listed */
    struct ranges seen;
    VEC(struct entry) queue;
};

static void enqueue(void *context, const char *name, uint64_t address)
{
    struct walk *walk = context;
    if (ranges_contain(&walk->seen, address))
        return;
    if (address < ADDRESS_LIMIT)
        ranges_add(&walk->seen, (struct range){address, address + 1});
    const char *parent = strcmp(walk->group, "/") == 0 ? "" : walk->group;
    vec_push(&walk->queue, (struct entry){text_format("%s/%s", parent, name), address});
    child_progress();
}

static void visit_group(struct walk *walk, const char *path)
{
    struct error err = {0};
    walk->group = path;
    if (h5_overlay_list(walk->survey->overlay, path, enqueue, walk, &err) != 0)
        report_hopeless(
            walk->survey->report,
            "%s: the group's list of members is damaged (%s). Members that it no longer "
            "names are out of reach.",
            path, err.message);
    error_clear(&err);
}

static void visit_dataset(struct survey *survey, const char *path, struct object object,
                          bool later_attrs)
{
    struct patient *patient = memory_zeroed(sizeof *patient);
    patient->path = memory_string(path);
    patient->later_attrs = later_attrs;
    enum array_state state = array_read(object, &patient->array);
    if (state == ARRAY_GARBLED)
        report_hopeless(survey->report, "%s: its shape or layout is damaged.", path);
    if (state == ARRAY_UNSUPPORTED)
        report_add(survey->report, "notes", "%s was not checked: its layout is a rare one.", path);
    if (state != ARRAY_READ) {
        patient_free(patient);
        return;
    }
    patient_examine(&(struct examination){.draft = &survey->draft,
                                          .node_capacity = survey->superblock.node_capacity,
                                          .unclean = survey->superblock.flags != 0,
                                          .read_all = survey->options->read_all},
                    patient);
    survey_read_marks(survey, patient);
    vec_push(&survey->patients, patient);
}

static void visit_unreadable(struct survey *survey, struct entry entry)
{
    if (entry.address > survey->draft.end + DANGLING_REACH ||
        !object_make_blank(&survey->draft, entry.address)) {
        report_hopeless(survey->report, "%s: its header is damaged, so it cannot be opened.",
                        entry.path);
        return;
    }
    report_add(survey->report, "problems",
               "%s is lost: its name is listed, but its header never reached the disk.",
               entry.path);
    report_add(survey->report, "fixes", "Remove the name %s.", entry.path);
    vec_push(&survey->dangling, entry);
}

static void visit(struct walk *walk, struct entry entry)
{
    struct survey *survey = walk->survey;
    struct object object;
    if (!object_read(&survey->draft, entry.address, &object)) {
        object_clear(&object);
        visit_unreadable(survey, entry);
        return;
    }
    ranges_add_all(&survey->headers, &object.space);
    struct error err = {0};
    if (h5_overlay_check_attrs(survey->overlay, entry.path, &err) != 0 && err.code == ERROR_CORRUPT)
        report_hopeless(survey->report, "%s: libhdf5 cannot read its attributes (%s).", entry.path,
                        err.message);
    bool later_attrs = err.code == ERROR_UNSUPPORTED;
    error_clear(&err);

    if (object_find(&object, MESSAGE_LAYOUT) != NULL) {
        visit_dataset(survey, entry.path, object, later_attrs);
        return;
    }
    if (object_find(&object, MESSAGE_SYMBOL_TABLE) || object_find(&object, MESSAGE_LINK_INFO))
        visit_group(walk, entry.path);
    object_clear(&object);
}

void survey_objects(struct survey *survey)
{
    struct walk walk = {.survey = survey, .group = "/"};
    enqueue(&walk, "", survey->superblock.root);
    survey->was_store = h5_overlay_has_attr(survey->overlay, "/", MARK_STORE);
    for (size_t i = 0; i < walk.queue.count; i++) {
        visit(&walk, walk.queue.items[i]);
        child_progress();
    }
    vec_free(&walk.queue);
    vec_free(&walk.seen);
}
