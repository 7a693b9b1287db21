#include "base/ranges.h"
#include "client/c/chunks.h"
#include "client/ctl/journaled.h"
#include "client/ctl/output.h"
#include "client/ctl/reply.h"
#include "client/ctl/session.h"
#include "client/ctl/summary.h"

#include <inttypes.h>

/* "'a', 'b'", which the caller frees, or NULL if no dataset was named. */
static char *names_of(const json_t *status)
{
    const json_t *names = json_object_get(json_object_get(status, "selection"), "datasets");
    struct buffer text = {0};
    for (size_t i = 0; i < json_array_size(names); i++)
        buffer_printf(&text, "%s'%s'", i > 0 ? ", " : "",
                      json_string_value(json_array_get(names, i)));
    return text.items;
}

/* Adds to the status how far the named datasets have come, as `selection`. */
static int add_selection(h5writer *client, const struct option_values *names, json_t *status,
                         struct error *err)
{
    json_t *reply = NULL;
    if (chunks_call(client, json_pack("{ss}", "op", "chunks"), names->items, names->count, &reply,
                    err) != 0)
        return -1;
    json_t *listed = json_array();
    vec_foreach (name, names)
        json_array_append_new(listed, json_string(*name));
    json_t *total = json_object_get(reply, "total");
    struct ranges committed = reply_set(reply, "committed");
    uint64_t next = ranges_contain(&committed, 0) ? committed.items[0].stop : 0;
    bool complete = json_is_integer(total) && next >= reply_count(reply, "total");
    json_object_set_new(status, "selection",
                        json_pack("{so sO? sI so sO? sb}", "datasets", listed, "total", total,
                                  "committed", (json_int_t)ranges_size(&committed), "next",
                                  complete ? json_null() : json_integer((json_int_t)next),
                                  "missing", json_object_get(reply, "missing"), "complete",
                                  complete));
    vec_free(&committed);
    json_decref(reply);
    return 0;
}

/* The progress of the named datasets, or else of all. */
static const json_t *progress_of(const json_t *status)
{
    const json_t *selection = json_object_get(status, "selection");
    return selection != NULL ? selection : status;
}

static void explain_drop(const struct invocation *call, const json_t *status, uint64_t from)
{
    char *dropped = reply_ranges(status, "dropped");
    char *undo = session_command(call, "undo");
    char *names = names_of(status);
    if (dropped != NULL)
        output_note("Dropped from %s%s: %s. To bring them back, run: %s",
                    names != NULL ? names : "every dataset", names != NULL ? " alone" : "", dropped,
                    undo);
    else
        output_note("Nothing was committed%s%s from chunk %" PRIu64 " on, so nothing was dropped.",
                    names != NULL ? " to " : "", names != NULL ? names : "", from);
    free(names);
    free(undo);
    free(dropped);
}

static void explain_gaps(const json_t *status, uint64_t from)
{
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
}

static void print_next(const json_t *status)
{
    const json_t *progress = progress_of(status);
    char *count = summary_count(progress);
    char *missing = summary_missing(progress);
    char *names = names_of(status);
    output_note("%s: %s%s%s; %s", json_string_value(json_object_get(status, "store")), count,
                names != NULL ? " in " : "", names != NULL ? names : "", missing);
    free(names);
    free(missing);
    free(count);
    if (json_is_integer(json_object_get(progress, "next")))
        output_line("%" PRIu64, reply_count(progress, "next"));
    else
        output_line("complete");
}

static int resume_journal(const struct invocation *call, bool *done, struct error *err)
{
    char *target = NULL;
    if (session_target(call, &target, err) != 0)
        return -1;
    int result = journaled_resume(call, target, done, err);
    free(target);
    return result;
}

/* Rolls back if --from is given, and otherwise only publishes. */
static int resume_store(const struct invocation *call, uint64_t from, json_t **status,
                        struct error *err)
{
    h5writer *client = NULL;
    if (session_open(call, NULL, SESSION_START, &client, err) != 0)
        return -1;
    struct option_values names = option_values(call, "dataset");
    int result =
        option_given(call, "from")
            ? chunks_call(client, json_pack("{ss sI}", "op", "rollback", "from", (json_int_t)from),
                          names.items, names.count, status, err)
            : client_call(client, json_pack("{ss}", "op", "flush"), status, err);
    if (result == 0 && names.count > 0 && add_selection(client, &names, *status, err) != 0)
        result =
            option_given(call, "from") ? error_advise(err, "The rollback itself is committed") : -1;
    vec_free(&names);
    session_close(client);
    return result;
}

static int run(const struct invocation *call, struct error *err)
{
    bool rolls_back = option_given(call, "from");
    bool done = false;
    uint64_t from = 0;
    if (option_number(call, "from", &from, err) != 0 ||
        (!rolls_back && resume_journal(call, &done, err) != 0))
        return -1;
    if (done)
        return 0;
    json_t *status = NULL;
    int result = resume_store(call, from, &status, err);
    if (result == 0 && rolls_back) {
        explain_drop(call, status, from);
        explain_gaps(progress_of(status), from);
        output_note("A producer that was already running must open the store again.");
    }
    if (result == 0) {
        output_result(status, call->json, print_next);
        result = summary_warn_if_unshown(call, status);
    }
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
             "Also drop chunks N and above from every dataset, or from those named. Their data "
             "stays in the file, for undo, until trim.",
             false},
            {"dataset", "NAME", "Count only this dataset, and drop from no other. May be repeated.",
             true},
            {0},
        },
    .uses_daemon = true,
    .run = run,
};
