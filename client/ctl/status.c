#include "base/text.h"
#include "client/ctl/dataset_progress.h"
#include "client/ctl/journaled.h"
#include "client/ctl/listing.h"
#include "client/ctl/output.h"
#include "client/ctl/reply.h"
#include "client/ctl/session.h"
#include "client/ctl/summary.h"

#include <inttypes.h>

enum {
    DATASETS_SHOWN = 20,
    NARROW_WIDTH = 60,
};

static void print_and_free(char *line)
{
    output_line("%s", line);
    free(line);
}

static void add_shape(struct listing *listing, const json_t *shape)
{
    struct buffer text = {0};
    buffer_add(&text, "", 0);
    for (size_t i = 0; i < json_array_size(shape); i++)
        buffer_printf(&text, "%s%" JSON_INTEGER_FORMAT, i > 0 ? ", " : "",
                      json_integer_value(json_array_get(shape, i)));
    listing_add(listing, "(%s%s)", text.items, json_array_size(shape) == 1 ? "," : "");
    vec_free(&text);
}

static void add_dataset(struct listing *listing, const char *name, const json_t *dataset,
                        bool brief)
{
    const char *dtype = json_string_value(json_object_get(dataset, "dtype"));
    uint64_t committed = reply_count(dataset, "committed");
    uint64_t bytes = reply_count(dataset, "bytes");
    listing_add(listing, "  %s", name);
    if (!brief) {
        listing_add(listing, "%s", dtype != NULL ? dtype : "");
        add_shape(listing, json_object_get(dataset, "shape"));
    }
    if (reply_is_whole(dataset))
        listing_add(listing, "whole");
    else
        listing_add(listing, "%" PRIu64 " chunk%s", committed, output_plural(committed));
    listing_add(listing, "%s", bytes > 0 ? text_size(bytes).text : "-");
}

static void print_datasets(json_t *datasets)
{
    bool brief = output_width(stdout) > 0 && output_width(stdout) < NARROW_WIDTH;
    struct listing *listing = brief ? listing_new(3, 1) : listing_new(5, 3);
    size_t shown = 0;
    const char *name = NULL;
    json_t *dataset = NULL;
    json_object_foreach (datasets, name, dataset)
        if (shown++ < DATASETS_SHOWN)
            add_dataset(listing, name, dataset, brief);
    listing_print(listing);
    if (json_object_size(datasets) > DATASETS_SHOWN)
        output_line("  and %zu more, which --json lists",
                    json_object_size(datasets) - DATASETS_SHOWN);
}

static void print_status(const json_t *status, bool served)
{
    struct progress *progress = progress_new();
    print_and_free(summary_title(status, served, output_width(stdout)));
    print_and_free(summary_progress(status, progress, output_width(stdout)));
    free(progress);
    print_and_free(summary_missing(status));
    struct lines by_dataset = {0};
    dataset_progress_add(status, &by_dataset);
    vec_foreach (line, &by_dataset)
        print_and_free(*line);
    vec_free(&by_dataset);
    print_datasets(json_object_get(status, "datasets"));
    char *fingerprint = summary_fingerprint(status, 0);
    if (fingerprint != NULL)
        print_and_free(fingerprint);
    uint64_t unpublished = reply_count(status, "unpublished");
    uint64_t undo = reply_count(status, "undo");
    if (unpublished > 0 && served)
        output_line("%" PRIu64 " commit%s durable but not yet shown to readers", unpublished,
                    unpublished == 1 ? " is" : "s are");
    if (undo > 0)
        output_line("`undo` can take back %" PRIu64
                    " rollback%s by `resume --from`; `trim` deletes those chunks for good",
                    undo, output_plural(undo));
    summary_print_reductions(status);
}

static int show_store(const struct invocation *call, const char *target, struct error *err)
{
    h5writer *client = NULL;
    json_t *status = NULL;
    if (session_open(call, target, SESSION_START, &client, err) != 0)
        return session_open_for_files(call, &client, err) == 0
                   ? journaled_show_folder(call, client, err)
                   : -1;
    int result = client_call(client, json_pack("{ss}", "op", "status"), &status, err);
    bool served = !peer_was_launched(client_peer(client));
    if (served)
        client_free(client);
    else
        session_close(client);
    if (result == 0 && !served)
        json_object_set_new(status, "pid", json_null());
    if (result == 0 && call->json)
        output_json(status);
    else if (result == 0)
        print_status(status, served);
    json_decref(status);
    return result;
}

static int run(const struct invocation *call, struct error *err)
{
    char *target = NULL;
    if (session_target(call, &target, err) != 0)
        return -1;
    bool shown = false;
    int result = journaled_show_file(call, target, &shown, err);
    if (result == 0 && !shown)
        result = show_store(call, target, err);
    free(target);
    return result;
}

const struct command status_command = {
    .name = "status",
    .summary = "Show what is committed and what is missing",
    .details = "The exit status is 0 whether or not the run is complete; wait tells them apart. "
               "For a file that h5py is writing through h5writerd, it shows the writer and its "
               "last commit.",
    .uses_daemon = true,
    .run = run,
};
