#include "client/ctl/findings.h"
#include "rescue/report.h"
#include "rescue/rescue.h"

static const char *verdict(const json_t *report)
{
    bool changed = report_count(report, "fixes") > 0;
    if (report_count(report, "beyond_repair") > 0)
        return changed ? "repaired in part" : "cannot be repaired; nothing was changed";
    if (report_unflushed_bytes(report) > 0)
        return "repaired, without the data that was written after the last flush";
    return changed ? "repaired" : "needs no repair";
}

static int run(const struct invocation *call, struct error *err)
{
    const char *path = call->operands.items[0];
    struct rescue_options options = {.guess =
                                         option_given(call, "guess") || option_given(call, "like"),
                                     .like = option_text(call, "like"),
                                     .read_all = option_given(call, "read-all"),
                                     .discard_edits = option_given(call, "discard-edits")};
    bool undo = option_given(call, "undo");
    if (undo && (options.guess || options.read_all || options.discard_edits))
        return error_set(err, ERROR_USAGE, "--undo goes with no other option of repair");
    json_t *report;
    findings_begin_bar(&options);
    int result =
        undo ? rescue_undo(path, &report, err) : rescue_repair(path, &options, &report, err);
    findings_end_bar(&options);
    if (result != 0)
        return -1;
    int status = report_count(report, "beyond_repair") > 0;
    findings_print(call, report, undo ? "as it was before the repair" : verdict(report), "Done");
    return status;
}

const struct command repair_command = {
    .name = "repair",
    .operands = "FILE",
    .summary = "Mend the header of any HDF5 file in place",
    .details = "Mends what doctor finds without moving any array data, and names the lost rows, "
               "also in each dataset's attribute h5writerd_missing. The old bytes are first saved "
               "in FILE.undo. If it is interrupted, run it again.\n\nIf structures are missing, it "
               "scans the file for those that survive. Objects whose names are gone go to "
               "/lost+found.\n\nA store gets a new header from "
               "its manifest.\n\nThe exit status is 1 if a problem remains.",
    .options =
        (const struct command_option[]){
            {.name = "undo", .help = "Take the last repair back"},
            {.name = "guess",
             .help = "Infer the places of rows that nothing lists from their order"},
            {.name = "like",
             .value = "GOOD",
             .help = "Take names and layouts from a healthy file; implies --guess"},
            {.name = "read-all",
             .help = "Read all the data, and drop tiles that do not decompress"},
            {.name = "discard-edits",
             .help = "Give up what a store's file has and its manifest does not"},
            {0},
        },
    .run = run,
};
