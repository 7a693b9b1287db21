#include "rescue/survey.h"

#include "daemon/h5/edit.h"
#include "rescue/report.h"
#include "rescue/survey_rows.h"
#include "rescue/survey_space.h"
#include "rescue/survey_superblock.h"

struct survey {
    struct draft *draft;
    json_t *report;
    struct superblock superblock;
    struct inventory inventory;
    struct space_map space;
    bool hit_data; /* libhdf5 tried to write over array data */
};

/* Returns whether the report has fixes, of which the draft then has all but libhdf5's part. */
static bool examine(struct survey *survey, const struct rescue_options *options,
                    struct advice *advice)
{
    struct draft *draft = survey->draft;
    json_t *report = survey->report;
    struct h5_reader *reader;
    struct error err = {0};
    superblock_mark_closed(draft, &survey->superblock);
    if (h5_reader_open(draft, &survey->superblock, &reader, &err) != 0) {
        report_hopeless(report, "libhdf5 cannot open it, even with a sound superblock (%s).",
                        err.message);
        return false;
    }
    bool unclean = survey->superblock.flags != 0;
    struct contents *contents = contents_new(draft, unclean, options->read_all);
    survey->inventory = survey_objects(reader, contents, report);
    survey->space =
        survey_space(draft, &survey->inventory, contents, unclean, options->guess, report);
    ranges_add_all(&survey->space.known, h5_reader_tail_reads(reader));
    h5_reader_close(reader);

    /* New metadata must not lie where cut-off contiguous data is still looked for. */
    draft_extend(draft, ranges_end(&survey->space.data));
    *advice = (struct advice){survey->space.can_guess, survey->space.guess_fits,
                              survey_rows(&survey->inventory, unclean, report)};
    survey_ending(draft, &survey->superblock, &survey->space.known, report);
    return report_count(report, "fixes") > 0;
}

static int write_marks(const struct survey *survey, struct h5_reader *reader, struct error *err)
{
    vec_foreach (dataset, &survey->inventory.datasets)
        if (row_marks_write(dataset->marks, survey->draft, reader, survey->report, err) != 0)
            return -1;
    return 0;
}

/* The changes to links and attributes. */
static int edit_objects(struct survey *survey, struct error *err)
{
    bool lost = report_count(survey->report, "lost_rows") > 0;
    if (survey->inventory.dangling.count == 0 && !lost &&
        report_count(survey->report, "inferred_rows") == 0)
        return 0;
    if (write_marks(survey, NULL, err) != 0)
        return -1;
    superblock_mark_closed(survey->draft, &survey->superblock);
    struct h5_reader *reader;
    if (h5_reader_open_to_edit(survey->draft, &survey->superblock, &survey->space.data, &reader,
                               err) != 0)
        return -1;
    vec_foreach (path, &survey->inventory.dangling)
        if (h5_reader_unlink(reader, *path, err) != 0)
            return error_wrap(err, "%s", *path);
    if (survey->inventory.was_store && lost &&
        h5_reader_set_attr(reader, "/", MARK_COMPLETE, NULL, err) != 0)
        return -1;
    if (write_marks(survey, reader, err) != 0)
        return -1;
    return h5_reader_finish_edits(reader, &survey->hit_data, err);
}

/* Damaged metadata can put anything anywhere, so every change is held against the data. */
static bool harms_data(const struct survey *survey, const struct patches *patches)
{
    vec_foreach (patch, patches) {
        uint64_t address = patch->offset - draft_base(survey->draft);
        struct range stored = range_overlap((struct range){address, address + patch->bytes.count},
                                            (struct range){0, draft_stored_end(survey->draft)});
        if (range_size(stored) > 0 && ranges_touch(&survey->space.data, stored))
            return true;
    }
    return survey->hit_data;
}

static void complete_plan(struct survey *survey, struct plan *plan)
{
    struct error err = {0};
    if (edit_objects(survey, &err) != 0) {
        report_hopeless(survey->report, "libhdf5 cannot record the losses in it (%s).",
                        err.message);
        return;
    }
    superblock_mark_closed(survey->draft, &survey->superblock);
    plan->patches = draft_patches(survey->draft);
    if (harms_data(survey, &plan->patches))
        report_hopeless(survey->report,
                        "Its metadata overlaps array data, which a repair would write over.");
    else
        plan->new_length = draft_base(survey->draft) + draft_end(survey->draft);
}

int survey_run(struct draft *draft, const struct rescue_options *options,
               void (*checkpoint)(void *context, const json_t *report), void *context,
               struct plan *plan, struct error *err)
{
    plan->report = report_new();
    struct survey survey = {.draft = draft, .report = plan->report};
    if (survey_superblock(draft, &survey.superblock, survey.report)) {
        checkpoint(context, survey.report);
        if (examine(&survey, options, &plan->advice)) {
            checkpoint(context, survey.report);
            complete_plan(&survey, plan);
        }
    }
    if (draft_read_error(draft) != 0)
        return error_set(err, ERROR_STORAGE, "cannot read it: %s",
                         strerror(draft_read_error(draft)));
    return 0;
}
