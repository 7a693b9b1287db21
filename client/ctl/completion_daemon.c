#include "client/ctl/completion.h"

#include "base/short_text.h"
#include "client/c/chunks.h"
#include "client/ctl/reply.h"
#include "client/ctl/session.h"

struct remote_run {
    const struct invocation *call;
    const char *address;
    const struct option_values *names;
    h5writer *client; /* kept only where that holds neither a daemon nor a store open */
    json_t *welcome;  /* the latest, or NULL */
    bool under_root;
};

struct remote_run *completion_remote_new(const struct invocation *call, const char *address,
                                         const struct option_values *names)
{
    return memory_copy(&(struct remote_run){.call = call, .address = address, .names = names},
                       sizeof(struct remote_run));
}

/* A goodbye would make the daemon publish. */
static void hang_up(struct remote_run *run)
{
    if (run->client != NULL)
        client_free(run->client);
    run->client = NULL;
}

void completion_remote_free(struct remote_run *run)
{
    if (run == NULL)
        return;
    hang_up(run);
    json_decref(run->welcome);
    free(run);
}

static int check_progress(struct remote_run *run, uint64_t *total, struct error *err)
{
    json_t *request = run->names->count > 0 ? json_pack("{ss si}", "op", "chunks", "from", 0)
                                            : json_pack("{ss sb}", "op", "status", "brief", true);
    json_t *reply = NULL;
    if (chunks_call(run->client, request, run->names->items, run->names->count, &reply, err) != 0)
        return -1;
    *total = reply_count(reply, "total");
    struct run_progress progress = {.has_total = json_is_integer(json_object_get(reply, "total")),
                                    .total = *total,
                                    .next = json_is_true(json_object_get(reply, "complete"))
                                                ? *total
                                                : reply_count(reply, "next")};
    json_decref(reply);
    return completion_check(run->address, progress, err);
}

static int connect_and_check(struct remote_run *run, uint64_t *total, struct error *err)
{
    if (run->client == NULL &&
        session_open(run->call, run->address, SESSION_QUIET, &run->client, err) != 0)
        return -1;
    const struct peer *peer = client_peer(run->client);
    json_decref(run->welcome);
    run->welcome = json_deep_copy(peer_welcome(peer));
    run->under_root = peer_is_shared(peer);
    int result = check_progress(run, total, err);
    if (result == 0)
        result =
            client_call(run->client, json_pack("{ss sb}", "op", "flush", "brief", true), NULL, err);
    if (result == 0) /* a rollback may have come in between */
        result = check_progress(run, total, err);
    if (peer_is_private(peer) || run->under_root)
        hang_up(run);
    return result;
}

/* A daemon with --root outlives its producers, and closes a store that has none. */
static bool is_closed(const struct remote_run *run)
{
    struct error refusal = {0};
    h5writer *client = NULL;
    if (run->under_root &&
        session_open(run->call, run->address, SESSION_FOLDER, &client, &refusal) == 0)
        client_free(client);
    bool closed = refusal.code == ERROR_REFUSED;
    error_clear(&refusal);
    return closed;
}

/* The daemon may have finished the run and stopped since the last look. Its file can tell, if this
 * machine has it. */
static enum run_state state_without_daemon(const struct remote_run *run, uint64_t *total)
{
    if (run->welcome == NULL)
        return RUN_NOT_BEGUN;
    const char *path = json_string_value(json_object_get(run->welcome, "store"));
    uint64_t store_id = 0;
    bool complete =
        path != NULL &&
        text_parse_hex(json_string_value(json_object_get(run->welcome, "store_id")), &store_id) &&
        completion_shows_in_files(path, store_id, run->names, total);
    return complete ? RUN_COMPLETE : RUN_UNATTENDED;
}

int completion_of_remote(struct remote_run *run, struct sighting *sighting, struct error *err)
{
    bool was_closed = is_closed(run);
    sighting->is_costly = was_closed;
    if (connect_and_check(run, &sighting->total, &sighting->lack) == 0) {
        sighting->state = RUN_COMPLETE;
        return 0;
    }
    switch (sighting->lack.code) {
    case ERROR_INCOMPLETE:
    case ERROR_NOT_FOUND:
        sighting->state = was_closed ? RUN_UNATTENDED : RUN_GOING;
        return 0;
    case ERROR_BUSY:
        sighting->state = RUN_GOING;
        return 0;
    case ERROR_UNAVAILABLE:
    case ERROR_UNKNOWN:
        hang_up(run);
        sighting->lack.code = ERROR_INCOMPLETE;
        sighting->state = state_without_daemon(run, &sighting->total);
        return 0;
    case ERROR_REFUSED: /* such as a file that is no store, which a producer may yet overwrite */
    case ERROR_STORAGE:
        hang_up(run);
        sighting->state = RUN_UNATTENDED;
        return 0;
    default:
        return error_copy(err, &sighting->lack);
    }
}
