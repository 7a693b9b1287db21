#include "rescue/survey.h"

#include "base/endian.h"
#include "daemon/adopt/child.h"
#include "rescue/report.h"

#include <errno.h>
#include <sys/stat.h>
#include <unistd.h>

/* The first byte of a message from the child. */
enum tag {
    TAG_REPORT, /* JSON, which replaces any before it */
    TAG_PATCH,  /* its offset, then its bytes */
    TAG_DONE,   /* the new length */
    TAG_ADVICE, /* the struct */
};

/* The changes to links and attributes. */
static int edit_objects(struct survey *survey, struct error *err)
{
    if (survey->dangling.count == 0 && report_count(survey->report, "lost_rows") == 0 &&
        report_count(survey->report, "inferred_rows") == 0) {
        superblock_mark_closed(survey->draft, &survey->superblock);
        return 0;
    }
    if (survey_write_marks(survey, true, err) != 0)
        return -1;
    superblock_mark_closed(survey->draft, &survey->superblock);
    if (h5_reader_open_to_edit(survey->draft, &survey->superblock, &survey->data, &survey->reader,
                               err) != 0)
        return -1;
    vec_foreach (entry, &survey->dangling)
        if (h5_reader_unlink(survey->reader, entry->path, err) != 0)
            return error_wrap(err, "%s", entry->path);
    if (survey->was_store && report_count(survey->report, "lost_rows") > 0 &&
        h5_reader_set_attr(survey->reader, "/", MARK_COMPLETE, NULL, err) != 0)
        return -1;
    if (survey_write_marks(survey, false, err) != 0 ||
        h5_reader_finish_edits(survey->reader, &survey->data_overwritten, err) != 0)
        return -1;
    superblock_mark_closed(survey->draft, &survey->superblock);
    return 0;
}

static void send_tagged(struct child *parent, enum tag tag, uint64_t number, const void *bytes,
                        size_t size)
{
    struct buffer message = {0};
    put_number(&message, tag, 1);
    put_number(&message, number, 8);
    buffer_add(&message, bytes, size);
    child_send(parent, message.items, message.count);
    vec_free(&message);
}

static void send_report(const struct survey *survey)
{
    char *text = json_dumps(survey->report, JSON_COMPACT);
    send_tagged(survey->parent, TAG_REPORT, 0, text, strlen(text));
    free(text);
}

/* Returns whether the draft is now better than the file. */
static bool mend_draft(struct survey *survey)
{
    if (!survey_superblock(survey))
        return false;
    send_report(survey); /* in case libhdf5 crashes */
    struct error err = {0};
    superblock_mark_closed(survey->draft, &survey->superblock);
    if (h5_reader_open(survey->draft, &survey->superblock, &survey->reader, &err) != 0) {
        report_hopeless(survey->report,
                        "libhdf5 cannot open it, even with a sound superblock (%s).", err.message);
        return false;
    }
    survey_objects(survey);
    survey->read_past_end = ranges_copy(h5_reader_tail_reads(survey->reader));
    h5_reader_close(survey->reader);
    survey_space(survey);
    survey_rows(survey);
    survey_ending(survey);
    if (report_count(survey->report, "fixes") == 0)
        return false;
    send_report(survey);
    if (edit_objects(survey, &err) != 0) {
        report_hopeless(survey->report, "libhdf5 cannot record the losses in it (%s).",
                        err.message);
        return false;
    }
    return true;
}

/* Damaged metadata can put anything anywhere, so every change is held against the data. */
static bool harms_data(const struct survey *survey, const struct patches *patches)
{
    const struct draft *draft = survey->draft;
    vec_foreach (patch, patches) {
        uint64_t address = patch->offset - draft_base(draft);
        struct range stored = range_overlap((struct range){address, address + patch->bytes.count},
                                            (struct range){0, draft_stored_end(draft)});
        if (range_size(stored) > 0 && ranges_touch(&survey->data, stored))
            return true;
    }
    return survey->data_overwritten;
}

/* The file is the standard input, and the first message is the options. */
static int work(char **arguments, struct child *parent, struct error *err)
{
    (void)arguments;
    struct rescue_options options;
    memcpy(&options, child_receive(parent)->items, sizeof options);
    struct survey survey = {
        .options = &options,
        .parent = parent,
        .report = report_new(),
        .draft =
            draft_open(STDIN_FILENO, (uint64_t)lseek(STDIN_FILENO, 0, SEEK_END), child_progress)};
    bool mended = mend_draft(&survey);
    struct patches patches = mended ? draft_patches(survey.draft) : (struct patches){0};
    if (draft_read_error(survey.draft) != 0)
        return error_set(err, ERROR_STORAGE, "cannot read it: %s",
                         strerror(draft_read_error(survey.draft)));
    if (mended && harms_data(&survey, &patches)) {
        report_hopeless(survey.report,
                        "Its metadata overlaps array data, which a repair would write over.");
        mended = false;
    }
    send_report(&survey);
    send_tagged(parent, TAG_ADVICE, 0, &survey.advice, sizeof survey.advice);
    vec_foreach (patch, &patches)
        send_tagged(parent, TAG_PATCH, patch->offset, patch->bytes.items, patch->bytes.count);
    if (mended)
        send_tagged(parent, TAG_DONE, draft_base(survey.draft) + draft_end(survey.draft), "", 0);
    return 0;
}

const struct child_job rescue_survey_job = {"survey", work, CHILD_TIMEOUT};

static void receive(struct plan *plan, const char *bytes, size_t size)
{
    uint64_t number = load64(bytes + 1);
    const char *body = bytes + 9;
    size -= 9;
    if (bytes[0] == TAG_REPORT) {
        json_decref(plan->report);
        plan->report = json_loadb(body, size, 0, NULL);
    } else if (bytes[0] == TAG_PATCH) {
        struct patch patch = {.offset = number};
        buffer_add(&patch.bytes, body, size);
        vec_push(&plan->patches, patch);
    } else if (bytes[0] == TAG_ADVICE) {
        memcpy(&plan->advice, body, sizeof plan->advice);
    } else {
        plan->new_length = number;
    }
}

int survey_file(int fd, const struct rescue_options *options, struct plan *plan, struct error *err)
{
    *plan = (struct plan){.report = report_new()};
    struct stat status;
    if (fstat(fd, &status) != 0)
        return error_set(err, ERROR_STORAGE, "%s", strerror(errno));
    plan->old_length = (uint64_t)status.st_size;
    struct child *child;
    if (child_start(&rescue_survey_job, (const char *[]){NULL}, fd, &child, err) != 0)
        return -1;
    child_send(child, options, sizeof *options);
    for (const struct buffer *message; (message = child_receive(child)) != NULL;)
        receive(plan, message->items, message->count);
    if (child_finish(child, err) != 0) {
        if (err->code != ERROR_CORRUPT)
            return -1;
        report_hopeless(plan->report, "Its metadata is damaged: %s.", err->message);
        error_clear(err);
    }
    if (plan->new_length == 0) {
        patches_free(&plan->patches);
        json_array_clear(json_object_get(plan->report, "fixes"));
    }
    return 0;
}

void plan_free(struct plan *plan)
{
    json_decref(plan->report);
    patches_free(&plan->patches);
}
