#include "client/ctl/output.h"
#include "client/ctl/reply.h"
#include "client/ctl/session.h"
#include "client/ctl/summary.h"

static void print_restored(const json_t *status)
{
    char *restored = reply_ranges(status, "restored");
    char *progress = summary_count(status);
    char *missing = summary_missing(status);
    if (restored != NULL)
        output_line("Restored: %s.", restored);
    else
        output_line("The rollback is taken back. It had no chunk left to restore.");
    output_line("%s; %s", progress, missing);
    output_note("A producer that was already running must open the store again.");
    free(missing);
    free(progress);
    free(restored);
}

static int run(const struct invocation *call, struct error *err)
{
    json_t *status = NULL;
    json_t *request =
        json_pack("{ss sb}", "op", "undo", "drop_misfits", option_given(call, "drop-misfits"));
    if (session_ask(call, request, &status, err) != 0)
        return -1;
    output_result(status, call->json, print_restored);
    int result = summary_warn_if_unshown(call, status);
    json_decref(status);
    return result;
}

const struct command undo_command = {
    .name = "undo",
    .summary = "Take back the latest resume --from",
    .details =
        "Chunks that were committed since are kept. Run it again to take back the one before.",
    .options =
        (const struct command_option[]){
            {"drop-misfits", NULL, "Give up the chunks that no longer fit the run's length", false},
            {0},
        },
    .uses_daemon = true,
    .run = run,
};
