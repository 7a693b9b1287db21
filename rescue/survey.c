#include "rescue/survey.h"

#include "base/text.h"
#include "daemon/h5/edit.h"
#include "rescue/doubts.h"
#include "rescue/like.h"
#include "rescue/relink.h"
#include "rescue/report.h"
#include "rescue/scan.h"
#include "rescue/survey_guesses.h"
#include "rescue/survey_rows.h"
#include "rescue/survey_space.h"
#include "rescue/survey_superblock.h"

/* doctor makes a scan of this size unasked. */
#define SHORT_SCAN (64 * MIB)
/* Less than this is the usual slack between structures. */
#define TELLING_STRAYS (64 * KIB)

struct survey {
    struct draft *draft;
    const struct survey_request *request;
    json_t *report;
    struct advice advice;
    struct superblock superblock;
    bool unclean; /* its last writer never closed it, or that is not known */
    struct contents *contents;
    struct inventory inventory;
    struct space_map space;
    bool hit_data; /* libhdf5 tried to write over array data */

    /* NULL before the scan. */
    struct survivors *survivors;
    struct tree *tree;
    struct like *like;
};

static void checkpoint(const struct survey *survey)
{
    survey->request->checkpoint(survey->request->options.context, survey->report);
}

/* Structures that nothing leads to hold no tiles either. */
static void take_survivors(struct survey *survey)
{
    struct ranges space = ranges_copy(&survey->tree->space);
    vec_foreach (each, &survey->survivors->all)
        if (!ranges_contain(&survey->space.known, each->address))
            ranges_gather(&space,
                          (struct range){each->address,
                                         each->address + survivor_measure(survey->draft, each)});
    ranges_merge(&space);
    ranges_add_all(&survey->space.known, &space);
    vec_free(&space);
}

static void infer(struct survey *survey)
{
    vec_foreach (dataset, &survey->inventory.datasets) {
        uint64_t address = inspection_index(dataset->inspection)->array->object.address;
        const struct node *node = map_get(&survey->tree->by_address, &address, sizeof address);
        if (node != NULL && node->standing == STANDING_DISPUTED)
            inspection_doubt(dataset->inspection);
    }
    take_survivors(survey);
    struct terrain terrain = {survey->draft,        survey->survivors,   streams_new(survey->draft),
                              &survey->space.known, &survey->space.data, &survey->space.wiped};
    survey_guesses_doubt(&survey->inventory, &terrain, survey->request->options.guess);
    if (survey->like != NULL) {
        /* A leaf that survives knows better than the healthy file where its tiles lie. */
        survey_guesses_take_strays(&survey->inventory, &terrain);
        like_apply(survey->like, survey->tree, &survey->inventory, survey->contents, &terrain,
                   survey->report);
        tree_write(survey->tree);
    }
    survey_guesses(&survey->inventory, &terrain, survey->request->options.guess, survey->report,
                   &survey->advice);
    streams_free(terrain.streams);
}

/* Gives the draft all of the report's fixes but libhdf5's part. False if that cannot open it. */
static bool examine(struct survey *survey)
{
    struct draft *draft = survey->draft;
    json_t *report = survey->report;
    struct h5_reader *reader;
    struct error err = {0};
    checkpoint(survey);
    superblock_mark_closed(draft, &survey->superblock);
    if (h5_reader_open(draft, &survey->superblock, &reader, &err) != 0) {
        report_hopeless(report, "libhdf5 cannot open it, even with a sound superblock (%s).",
                        err.message);
        return false;
    }
    survey->unclean |= survey->superblock.flags != 0;
    survey->contents = contents_new(draft, survey->unclean, survey->request->options.read_all);
    survey->inventory = survey_objects(reader, survey->survivors, survey->contents, report);
    survey->space = survey_space(draft, &survey->inventory, survey->contents, survey->unclean);
    ranges_add_all(&survey->space.known, h5_reader_tail_reads(reader));
    h5_reader_close(reader);
    if (survey->survivors != NULL)
        infer(survey);

    /* New metadata must not lie where cut-off contiguous data is still looked for. */
    draft_extend(draft, ranges_end(&survey->space.data));
    survey->advice.can_read_more = survey_rows(&survey->inventory, survey->unclean, report);
    survey_ending(draft, &survey->superblock, &survey->space.known, report);
    return true;
}

static int write_marks(const struct survey *survey, struct h5_reader *reader, struct error *err)
{
    vec_foreach (dataset, &survey->inventory.datasets)
        if (row_marks_write(dataset->marks, survey->draft, reader, survey->report, err) != 0)
            return -1;
    return 0;
}

/* The changes to attributes. */
static int edit_objects(struct survey *survey, struct error *err)
{
    bool lost = report_count(survey->report, "lost_rows") > 0;
    if (!lost && report_count(survey->report, "inferred_rows") == 0)
        return 0;
    if (write_marks(survey, NULL, err) != 0)
        return -1;
    superblock_mark_closed(survey->draft, &survey->superblock);
    struct h5_reader *reader;
    if (h5_reader_open_to_edit(survey->draft, &survey->superblock, &survey->space.data, &reader,
                               err) != 0)
        return -1;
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
    if (report_count(survey->report, "fixes") == 0)
        return;
    checkpoint(survey);
    /* What the scan has brought back may lie in space that the file lists as free. */
    if (survey->survivors != NULL)
        superblock_forget_free_space(survey->draft, &survey->superblock);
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

/* Links the groups anew in a fresh draft. */
static void relink(struct survey *survey, const struct first_look *first, bool wary)
{
    const struct rescue_options *options = &survey->request->options;
    struct draft *draft = survey->draft;
    draft_reset(draft);
    survey->unclean =
        survey_superblock_anew(draft, &survey->superblock, survey->survivors, survey->report);
    struct tree *tree = survey->tree =
        tree_read(draft, &survey->superblock, survey->survivors, first);
    /* Only the root or a link confirms where addresses count from. What looks like a user block
     * may also be the start of a file in which another is stored. */
    bool confirmed = !tree->root_is_new;
    vec_foreach (node, &tree->nodes)
        confirmed |= (*node)->links > 0 && (*node)->kind >= NODE_GROUP;
    wary |= survey->unclean && (!confirmed || draft_base(draft) > 0);
    uint64_t unplaced = doubts_weigh(tree, survey->survivors, first, wary);
    if (survey->like != NULL)
        unplaced = MAX(unplaced, like_largest_contiguous(survey->like));
    if (options->guess) /* such data may turn out to run past the end of the file */
        tree->floor = MAX(tree->floor, draft_stored_end(draft) + unplaced);
    relink_tree(tree, survey->survivors->flushed_end, options, survey->report, &survey->advice);
    tree_write(tree);
}

static void note_scan(json_t *report, uint64_t size, const char *words)
{
    json_object_set_new(report, "scan_bytes", json_integer((json_int_t)size));
    report_add(report, "notes", "The scan for structures that survive reads %s%s",
               text_size(size).text, words);
}

/* Until the scan, nothing is known to be beyond repair. */
static void put_off_scan(struct survey *survey, enum opening opening, uint64_t size)
{
    if (opening == OPENING_FOREIGN) {
        note_scan(survey->report, size, ". If its start was overwritten, repair makes that scan.");
        return;
    }
    json_array_clear(json_object_get(survey->report, "beyond_repair"));
    json_array_clear(json_object_get(survey->report, "fixes"));
    report_add(survey->report, "fixes", "Scan it, link anew what survives, and name what is lost.");
    note_scan(survey->report, size,
              ", and may bring back what is called lost here. doctor --read-all makes it too, and "
              "changes nothing.");
    survey->advice = (struct advice){.awaits_scan = true};
}

static void report_scan(json_t *report, const struct scan *scan)
{
    if (scan->unreadable > 0)
        report_hopeless(report,
                        "The disk failed to read %s of it, which the scan left out. Copy the file "
                        "to a sound disk.",
                        text_size(scan->unreadable).text);
    if (scan->overflowed)
        report_hopeless(
            report,
            "It has more structures than the scan has room for, so the last ones were left out.");
}

static void advise_after_scan(struct survey *survey, const struct ranges *space)
{
    struct advice *advice = &survey->advice;
    struct ranges strays = ranges_without(space, &survey->space.known);
    advice->has_strays = ranges_size(&strays) >= TELLING_STRAYS;
    vec_free(&strays);
    bool unowned = report_unflushed_bytes(survey->report) > 0 && !advice->can_guess;
    if (survey->like == NULL && (advice->lacks_headers || unowned))
        report_add(survey->report, "notes",
                   "If you have a healthy file of the same program, repair --like GOOD.h5 takes "
                   "from that what is not known of this one.");
    if (survey->like != NULL && report_count(survey->report, "inferred_rows") == 0)
        report_add(survey->report, "notes", "No data that is missing lies as in the healthy file.");
    note_scan(survey->report, ranges_size(space), ".");
}

/* Drops all that the survey has found, and makes it again with what the scan has. */
static bool start_over(struct survey *survey, const struct scan *scan,
                       const struct first_look *look)
{
    inventory_clear(&survey->inventory);
    space_map_clear(&survey->space);
    struct survivors *survivors = memory_zeroed(sizeof *survivors);
    vec_foreach (survivor, &scan->survivors.all)
        vec_push(&survivors->all, *survivor);
    *survey = (struct survey){.draft = survey->draft,
                              .request = survey->request,
                              .report = report_new(),
                              .survivors = survivors,
                              .like = survey->like};
    relink(survey, look, scan->unreadable > 0 || scan->overflowed);
    return examine(survey);
}

/* A list in a fractal heap is kept, with its order of creation, unless libhdf5 then fails on one.
 * If the scan finds nothing, the first report stands. */
static void salvage(struct survey *survey, const struct ranges *space, struct plan *plan)
{
    const struct rescue_options *options = &survey->request->options;
    json_t *first_report = survey->report;
    draft_stop_readahead(survey->draft);
    struct scan scan = scan_run(survey->draft, space, options->show_scan, options->context);
    const struct first_look *latest = &survey->inventory.first;
    struct first_look look = {ranges_copy(&latest->reached), ranges_copy(&latest->sound_groups),
                              survey->request->crashes};
    bool opens = start_over(survey, &scan, &look);
    if (latest->distrust && !look.distrust) {
        ranges_add_all(&look.sound_groups, &latest->sound_groups);
        look.distrust = true;
        opens = start_over(survey, &scan, &look);
    }
    if (survey->tree->root_is_new && survey->tree->root->group.links.count == 0) {
        survey->report = first_report;
        if (survey->advice.can_guess)
            report_add(first_report, "notes",
                       "Some datasets survive, but are in doubt. repair --guess brings them back.");
    } else if (opens) {
        complete_plan(survey, plan);
    }
    report_scan(survey->report, &scan);
    advise_after_scan(survey, space);
}

int survey_run(struct draft *draft, const struct survey_request *request, struct plan *plan,
               struct error *err)
{
    struct survey survey = {.draft = draft, .request = request, .report = report_new()};
    if (request->options.like != NULL &&
        like_read(request->options.like, child_progress, &survey.like, err) != 0)
        return -1;
    enum opening opening = survey_superblock(draft, &survey.superblock, survey.report);
    bool whole = opening == OPENING_SOUND && !request->crashes && examine(&survey) &&
                 !survey.inventory.incomplete && report_unflushed_bytes(survey.report) == 0;
    if (whole) {
        complete_plan(&survey, plan);
    } else if (opening != OPENING_HOPELESS && draft_read_error(draft) == 0) {
        struct ranges space = scan_space(draft, &survey.space.data);
        if (request->crashes)
            report_hopeless(survey.report,
                            "Its metadata is damaged: libhdf5 crashes or hangs on it.");
        if (request->thorough || ranges_size(&space) <= SHORT_SCAN)
            salvage(&survey, &space, plan);
        else
            put_off_scan(&survey, opening, ranges_size(&space));
        vec_free(&space);
    }
    plan->report = survey.report;
    plan->advice = survey.advice;
    if (draft_read_error(draft) != 0)
        return error_set(err, ERROR_STORAGE, "cannot read it: %s",
                         strerror(draft_read_error(draft)));
    return 0;
}
