/* The last step of a survey: a write flag that libhdf5 ignores, and bytes past the recorded end.
 * Healthy files have those too, so they are judged by what else was found. */
#include "base/text.h"
#include "daemon/format/zeros.h"
#include "rescue/report.h"
#include "rescue/survey.h"

/* The bytes of `tail` that hold something which nothing names. */
static uint64_t count_unlisted(struct survey *survey, const struct ranges *known, struct range tail)
{
    struct ranges gaps = ranges_gaps(known, tail);
    uint64_t count = 0;
    vec_foreach (gap, &gaps)
        if (!zeros_fill(survey->draft, *gap))
            count += range_size(*gap);
    vec_free(&gaps);
    return count;
}

static void judge_tail(struct survey *survey, struct range tail)
{
    json_t *report = survey->report;
    struct ranges known = survey_known_space(survey);
    ranges_add_all(&known, &survey->read_past_end);
    bool in_use = ranges_touch(&known, tail);
    uint64_t unlisted = count_unlisted(survey, &known, tail);
    vec_free(&known);

    if (unlisted >= SPARE_BYTES_LIMIT) {
        report_add(report, "problems",
                   "It is %s longer than its header says: data was written after the last flush. "
                   "%s of that belongs to no dataset, so repair keeps those bytes but cannot "
                   "bring them back.",
                   text_size(range_size(tail)).text, text_size(unlisted).text);
        json_object_set_new(report, "unflushed_bytes", json_integer((json_int_t)unlisted));
    } else if (in_use) {
        report_add(report, "problems",
                   "It is %s longer than its header says, and libhdf5 will not read that part.",
                   text_size(range_size(tail)).text);
    } else {
        report_add(report, "notes", "It is %s longer than its header says, which does no harm.",
                   text_size(range_size(tail)).text);
    }
    if (unlisted >= SPARE_BYTES_LIMIT || in_use || report_count(report, "fixes") > 0)
        report_add(report, "fixes", "Record the file's length in its header.");
}

static void judge_ignored_flag(struct survey *survey)
{
    json_t *report = survey->report;
    if (survey->superblock.ancient_flags)
        report_add(report, "notes",
                   "Its superblock has the flags that early versions of HDF5 left in every file, "
                   "which do no harm.");
    if (survey->superblock.flags == 0 || superblock_flags_block(&survey->superblock))
        return;
    if (report_count(report, "fixes") > 0)
        survey_report_flag(survey);
    else
        report_add(report, "notes",
                   "Its write flag is set, which libhdf5 ignores in this format. If its writer was "
                   "killed, it holds what was there at the last flush.");
}

void survey_ending(struct survey *survey)
{
    if (draft_stored_end(survey->draft) > survey->superblock.end)
        judge_tail(survey, (struct range){survey->superblock.end, draft_stored_end(survey->draft)});
    judge_ignored_flag(survey);
}
