#include "rescue/journals.h"

#include "daemon/journal/recovery.h"
#include "rescue/report.h"

#include <inttypes.h>

static void report_sound(const struct journal_finding *finding, json_t *report)
{
    if (finding->marked)
        report_add(report, "problems",
                   "Its writer was cut off while a commit was copied into place. Until that is "
                   "finished, its superblock has the version 127, so that other programs refuse it "
                   "and do not misread it.");
    else if (finding->commits > 0)
        report_add(report, "problems",
                   "Its writer was cut off, and it does not show the last %" PRIu64
                   " commit%s yet. Do not write to it with another program first.",
                   finding->commits, report_plural(finding->commits));
    else
        report_add(report, "problems",
                   "Its writer was cut off and left a journal, but it shows every commit.");
    report_add(report, "fixes", "Finish its journal, which loses no commit.");
}

static void report_unusable(const struct journal_finding *finding, json_t *report)
{
    if (finding->condition == JOURNAL_OUTDATED)
        report_hopeless(report,
                        "Another program changed or replaced it after its writer was cut off, so "
                        "the last %" PRIu64 " commit%s in its journal cannot be applied.",
                        finding->commits, report_plural(finding->commits));
    else
        report_hopeless(report, "Its writer was cut off, and its journal is damaged, so the "
                                "commits in that cannot be applied.");
}

int journals_doctor(const char *path, json_t *report, struct error *err)
{
    struct journal_finding finding;
    if (recovery_examine(io_system(), path, &finding, err) == 0) {
        report_sound(&finding, report);
        report_next(report, "resume --store", path);
        return 0;
    }
    if (err->code != ERROR_CORRUPT)
        return -1;
    error_clear(err);
    report_unusable(&finding, report);
    report_add(report, "fixes", "Set the journal aside under another name, and examine the file.");
    report_add(report, "notes",
               "If you have the file and its journal as that writer left them, put both back "
               "instead.");
    report_next(report, "repair", path);
    return 0;
}

int journals_repair(const char *path, json_t *report, struct error *err)
{
    struct journal_finding finding;
    if (recovery_finish(io_system(), path, &finding, err) == 0) {
        report_sound(&finding, report);
        return 0;
    }
    if (err->code != ERROR_CORRUPT)
        return -1;
    error_clear(err);
    char *kept = NULL;
    int result = recovery_set_aside(io_system(), path, &kept, err);
    report_unusable(&finding, report);
    if (result == 0 && kept != NULL)
        report_add(report, "fixes", "Set the journal aside as %s.", kept);
    free(kept);
    return result;
}
