#include "base/clock.h"
#include "client/ctl/dataset_progress.h"
#include "client/ctl/output.h"
#include "client/ctl/session.h"
#include "client/ctl/summary.h"
#include "proto/owner.h"

#include <unistd.h>

#define INTERVAL_SECONDS 0.5

struct watch {
    const struct invocation *call;
    char *target;
    h5writer *client;           /* NULL between looks at a private daemon */
    json_t *status;             /* the latest */
    struct runtime_entry entry; /* zeroed unless the target is a path */
    bool private, served, stopped;
    struct progress *progress;
    size_t lines_drawn;
};

/* Each line must take one row, to be drawn over. */
static void draw(struct watch *watch, unsigned width)
{
    struct lines lines = {0};
    vec_push(&lines, summary_title(watch->status, watch->served, width));
    vec_push(&lines, summary_progress(watch->status, watch->progress, width));
    vec_push(&lines, summary_missing(watch->status));
    dataset_progress_add(watch->status, &lines);
    char *fingerprint = summary_fingerprint(watch->status, width);
    if (fingerprint != NULL)
        vec_push(&lines, fingerprint);
    if (watch->lines_drawn > 0)
        printf("\033[%zuA", watch->lines_drawn);
    vec_foreach (line, &lines) {
        char *fitted = output_fit(*line, width - 1);
        printf("\r\033[K%s\n", fitted);
        free(fitted);
        free(*line);
    }
    if (lines.count < watch->lines_drawn)
        printf("\033[J");
    watch->lines_drawn = lines.count;
    vec_free(&lines);
}

static void print_heading(const struct watch *watch)
{
    char *title = summary_title(watch->status, watch->served, 0);
    char *fingerprint = summary_fingerprint(watch->status, 0);
    output_line("%s", title);
    if (fingerprint != NULL)
        output_line("%s", fingerprint);
    free(title);
    free(fingerprint);
}

static void print_change(struct watch *watch, bool first)
{
    if (first)
        print_heading(watch);
    struct lines fields = {0};
    vec_push(&fields, summary_progress(watch->status, watch->progress, 0));
    vec_push(&fields, summary_missing(watch->status));
    dataset_progress_add(watch->status, &fields);
    struct buffer line = {0};
    vec_foreach (field, &fields) {
        buffer_printf(&line, "%s%s", line.count > 0 ? "   " : "", *field);
        free(*field);
    }
    output_line("%s", line.items);
    vec_free(&line);
    vec_free(&fields);
}

static bool differs(const json_t *status, const json_t *before, const char *key)
{
    return !json_equal(json_object_get(status, key), json_object_get(before, key));
}

/* Takes over `status`, or with NULL shows the one before again. */
static void show(struct watch *watch, json_t *status)
{
    bool first = watch->status == NULL;
    bool changed = false;
    if (status != NULL) {
        changed = differs(status, watch->status, "committed") ||
                  differs(status, watch->status, "missing") ||
                  differs(status, watch->status, "complete") ||
                  dataset_progress_differs(status, watch->status);
        json_decref(watch->status);
        watch->status = status;
    }
    unsigned width = watch->call->json ? 0 : output_width(stdout);
    if (width > 0)
        draw(watch, width);
    else if (changed && watch->call->json)
        output_json(watch->status);
    else if (changed)
        print_change(watch, first);
    fflush(stdout);
}

/* A connection would keep a private daemon alive, so that one gets a new connection each time. */
static int look(struct watch *watch, enum session_mode mode, struct error *err)
{
    if (watch->client == NULL &&
        session_open(watch->call, watch->target, mode, &watch->client, err) != 0)
        return -1;
    const struct peer *peer = client_peer(watch->client);
    bool launched = peer_was_launched(peer);
    json_t *status = NULL;
    int result = client_call(watch->client, json_pack("{ss}", "op", "status"), &status, err);
    client_mute(watch->client); /* later notices would tear the display */
    watch->private = peer_is_private(peer);
    watch->served = result == 0 && !launched;
    watch->stopped = client_saw_stop(watch->client) || launched;
    if (result != 0 || watch->private) {
        if (launched)
            session_close(watch->client);
        else
            client_free(watch->client);
        watch->client = NULL;
    }
    if (result == 0)
        show(watch, status);
    return result;
}

/* A daemon that dies leaves its marker, in whichever runtime folder it had, and its record. */
static bool stopped_cleanly(const struct runtime_entry *entry)
{
    return entry->store != NULL && access(entry->marker, F_OK) != 0 &&
           !owner_is_recorded(entry->store);
}

/* Waits for a daemon that died, since its producer or its service manager will start another. */
static int look_again(struct watch *watch, struct error *err)
{
    bool was_served = watch->served;
    if (look(watch, SESSION_QUIET, err) == 0)
        return 0;
    if (error_exit_status(err->code) != error_exit_status(ERROR_UNAVAILABLE))
        return -1;
    error_clear(err);
    watch->served = false;
    show(watch, NULL);
    if (watch->private && stopped_cleanly(&watch->entry))
        return look(watch, SESSION_START, err); /* for the last commits of a run that has ended */
    if (was_served && !watch->stopped && watch->lines_drawn == 0)
        output_note("The daemon has gone. Waiting for it to come back.");
    return 0;
}

static bool is_complete(const struct watch *watch)
{
    return json_is_true(json_object_get(watch->status, "complete"));
}

static int run(const struct invocation *call, struct error *err)
{
    struct watch watch = {.call = call};
    if (session_target(call, &watch.target, err) != 0)
        return -1;
    watch.progress = progress_new();
    int result =
        address_has_scheme(watch.target) ? 0 : runtime_locate(watch.target, &watch.entry, err);
    if (result == 0)
        result = look(&watch, SESSION_START, err);
    while (result == 0 && !watch.stopped && !is_complete(&watch)) {
        clock_pause(INTERVAL_SECONDS);
        result = look_again(&watch, err);
    }
    if (result == 0 && !is_complete(&watch))
        output_note("The run is not complete, and no daemon is serving it.");
    if (watch.client != NULL)
        client_free(watch.client);
    free(watch.progress);
    json_decref(watch.status);
    runtime_entry_clear(&watch.entry);
    free(watch.target);
    return result;
}

const struct command watch_command = {
    .name = "watch",
    .summary = "Follow a run, with a progress bar, its rate and the time left",
    .details = "It ends when the run is complete or its daemon stops cleanly. If the daemon dies, "
               "it waits for the next one. Into a pipe, and with --json, it prints a line for each "
               "change. Its exit status is 0 either way, so use wait in a script.",
    .uses_daemon = true,
    .run = run,
};
