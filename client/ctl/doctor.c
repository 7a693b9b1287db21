#include "client/ctl/findings.h"
#include "rescue/report.h"
#include "rescue/rescue.h"

static const char *verdict(const json_t *report)
{
    if (report_count(report, "problems") == 0)
        return report_count(report, "unchecked_rows") > 0 ? "no problem found in what was read"
                                                          : "no problem found";
    if (report_count(report, "beyond_repair") == 0)
        return "needs repair";
    return report_count(report, "fixes") > 0 ? "can be repaired in part" : "cannot be repaired";
}

static int run(const struct invocation *call, struct error *err)
{
    struct rescue_options options = {.read_all = option_given(call, "read-all")};
    json_t *report;
    findings_begin_bar(&options);
    int result = rescue_doctor(call->operands.items[0], &options, &report, err);
    findings_end_bar(&options);
    if (result != 0)
        return -1;
    int status = report_count(report, "problems") > 0;
    findings_print(call, report, verdict(report), "Repair would");
    return status;
}

const struct command doctor_command = {
    .name = "doctor",
    .operands = "FILE",
    .summary = "Say what is wrong with any HDF5 file",
    .details = "Reads the file's metadata and its newest data, and changes nothing. It names what "
               "is wrong, the rows that are intact, lost, never written or present but not read, "
               "and the command to run next. If structures are missing, it says how much repair "
               "would scan for them.\n\nThe exit status is 1 if it found a problem.",
    .options =
        (const struct command_option[]){
            {.name = "read-all",
             .help = "Read all the data, not just the newest, and make any scan"},
            {0},
        },
    .run = run,
};
