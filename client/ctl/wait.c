#include "base/clock.h"
#include "base/text.h"
#include "client/ctl/completion.h"
#include "client/ctl/output.h"
#include "client/ctl/session.h"

#include <math.h>

#define SHORTEST_PAUSE 0.1
#define COSTLY_PAUSE 1.0
#define LONGEST_PAUSE 30.0
/* A look reads the whole manifest, so the pause after it is this many times as long. */
#define PAUSE_PER_LOOK 30
/* As that of timeout(1). */
#define EXIT_TIMED_OUT 124

struct waiting {
    const char *target;
    struct option_values names;
    struct remote_run *remote; /* NULL for a path */
    bool outlasts_daemons;
    double deadline;
    struct sighting sighting; /* the latest */
};

static int look(struct waiting *wait, struct error *err)
{
    error_clear(&wait->sighting.lack);
    wait->sighting = (struct sighting){0};
    return wait->remote != NULL
               ? completion_of_remote(wait->remote, &wait->sighting, err)
               : completion_of_files(wait->target, &wait->names, &wait->sighting, err);
}

static double pause_after(const struct sighting *sighting, double look_seconds)
{
    double least = sighting->is_costly ? COSTLY_PAUSE : SHORTEST_PAUSE;
    return MIN(MAX(look_seconds * PAUSE_PER_LOOK, least), LONGEST_PAUSE);
}

static void note_change(const struct sighting *sighting)
{
    if (sighting->state == RUN_GOING)
        output_note("A daemon has come. Waiting for the run to complete.");
    else
        output_note("Waiting for a daemon: %s.", sighting->lack.message);
}

/* Returns 0 once the run is complete, or the time is up. */
static int look_until_done(struct waiting *wait, struct error *err)
{
    const struct sighting *sighting = &wait->sighting;
    enum run_state before = RUN_GOING;
    for (;; before = sighting->state) {
        double began = clock_now();
        if (look(wait, err) != 0)
            return -1;
        if (sighting->state == RUN_COMPLETE)
            return 0;
        /* A daemon may have come within one look, so only a second shows that there is none. */
        bool may_have_ended = sighting->state == RUN_UNATTENDED && !wait->outlasts_daemons;
        if (may_have_ended && before == RUN_UNATTENDED) {
            error_assign(err, &sighting->lack);
            return err->code == ERROR_REFUSED
                       ? -1
                       : error_advise(err, "No daemon is serving it. To wait for a job that has "
                                           "yet to start again, add --restarts");
        }
        if (may_have_ended) {
            clock_pause(SHORTEST_PAUSE);
            continue;
        }
        double now = clock_now();
        if (now >= wait->deadline)
            return 0;
        if (sighting->state != before)
            note_change(sighting);
        clock_pause(MIN(pause_after(sighting, now - began), wait->deadline - now));
    }
}

static int report(const struct invocation *call, struct waiting *wait)
{
    struct sighting *sighting = &wait->sighting;
    if (sighting->state != RUN_COMPLETE) {
        error_prefix(&sighting->lack, "timed out");
        sighting->lack.code = ERROR_INCOMPLETE;
        output_failure(&sighting->lack, call->json);
        return EXIT_TIMED_OUT;
    }
    if (call->json) {
        json_t *result = json_pack("{so sI sb}", "store", text_json(wait->target), "total",
                                   (json_int_t)sighting->total, "complete", true);
        output_json(result);
        json_decref(result);
    }
    return 0;
}

static int run(const struct invocation *call, struct error *err)
{
    uint64_t timeout = 0;
    char *target = NULL;
    if (option_number(call, "timeout", &timeout, err) != 0 ||
        session_target(call, &target, err) != 0)
        return -1;
    struct waiting wait = {.target = target,
                           .names = option_values(call, "dataset"),
                           .outlasts_daemons = option_given(call, "restarts"),
                           .deadline = option_given(call, "timeout") ? clock_now() + (double)timeout
                                                                     : INFINITY};
    if (address_has_scheme(target))
        wait.remote = completion_remote_new(call, target, &wait.names);
    int result = look_until_done(&wait, err) == 0 ? report(call, &wait) : -1;
    completion_remote_free(wait.remote);
    error_clear(&wait.sighting.lack);
    vec_free(&wait.names);
    free(target);
    return result;
}

const struct command wait_command = {
    .name = "wait",
    .summary = "Wait until a run is complete, and fail if its daemon ends first",
    .details =
        "The exit status is 0 once every chunk is committed and h5py sees all of it. It is 1 "
        "if the store is incomplete and no daemon serves it, and 124 if the time ran out.\n\n"
        "It may start before the store exists. It never creates or changes a store, and "
        "starts no daemon.",
    .options =
        (const struct command_option[]){
            {"dataset", "NAME",
             "Wait only for this dataset, which need not exist yet. May be repeated.", true},
            {"restarts", NULL,
             "Go on waiting while no daemon serves the store, as for a job that is requeued or has "
             "yet to resume",
             false},
            {"timeout", "SECONDS",
             "Give up after so long; by default never. With 0, it only looks.", false},
            {0},
        },
    .uses_daemon = true,
    .run = run,
};
