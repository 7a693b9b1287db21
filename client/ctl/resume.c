#include "base/ranges.h"
#include "client/ctl/journaled.h"
#include "client/ctl/output.h"
#include "client/ctl/reply.h"
#include "client/ctl/session.h"
#include "client/ctl/summary.h"

#include <inttypes.h>

static void explain_rollback(const struct invocation *call, const json_t *status, uint64_t from)
{
    char *dropped = reply_ranges(status, "dropped");
    char *undo = session_command(call, "undo");
    if (dropped != NULL)
        output_note("Dropped from every dataset: %s. To bring them back, run: %s", dropped, undo);
    else
        output_note("Nothing was committed from chunk %" PRIu64 " on, so nothing was dropped.",
                    from);
    free(undo);
    free(dropped);

    struct ranges gaps = reply_set(status, "missing");
    if (!json_is_integer(json_object_get(status, "total"))) {
        uint64_t end = reply_count(status, "committed") + ranges_size(&gaps);
        if (end < from)
            ranges_add(&gaps, (struct range){end, from});
    }
    ranges_remove(&gaps, (struct range){from, UINT64_MAX});
    if (gaps.count > 0)
        output_note("Also missing, below %" PRIu64 ": %s.", from, ranges_text(&gaps).text);
    vec_free(&gaps);
    output_note("A producer that was already running must open the store again.");
}

static void print_next(const json_t *status)
{
    char *progress = summary_count(status);
    char *missing = summary_missing(status);
    output_note("%s: %s; %s", json_string_value(json_object_get(status, "store")), progress,
                missing);
    free(missing);
    free(progress);
    if (json_is_integer(json_object_get(status, "next")))
        output_line("%" PRIu64, reply_count(status, "next"));
    else
        output_line("complete");
}

static int recover(const struct invocation *call, struct error *err)
{
    char *target = NULL;
    if (session_target(call, &target, err) != 0)
        return -1;
    bool done = false;
    int result = journaled_resume(call, target, &done, err);
    free(target);
    if (result != 0 || done)
        return result;
    return session_run(call, json_pack("{ss}", "op", "flush"), print_next, err);
}

static int run(const struct invocation *call, struct error *err)
{
    if (!option_given(call, "from"))
        return recover(call, err);
    uint64_t from = 0;
    json_t *status = NULL;
    if (option_number(call, "from", &from, err) != 0 ||
        session_ask(call, json_pack("{ss sI}", "op", "rollback", "from", (json_int_t)from), &status,
                    err) != 0)
        return -1;
    explain_rollback(call, status, from);
    output_result(status, call->json, print_next);
    int result = summary_warn_if_unshown(call, status);
    json_decref(status);
    return result;
}

const struct command resume_command = {
    .name = "resume",
    .summary = "Recover if need be, and print the chunk to go on from",
    .details = "Standard output is only that number, or the word complete. The explanation goes to "
               "standard error. Without --from, nothing is discarded.\n\nFor a file that h5py "
               "wrote through h5writerd, it finishes the journal, and has no number to print.",
    .options =
        (const struct command_option[]){
            {"from", "N",
             "Also drop chunks N and above from every dataset. Their data stays in the file, for "
             "undo, until trim.",
             false},
            {0},
        },
    .uses_daemon = true,
    .run = run,
};
