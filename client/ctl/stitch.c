#include "client/ctl/command.h"

#include "client/ctl/outcome.h"
#include "client/ctl/session.h"

#include "rescue/stitch.h"

/* A shard that is being served may have commits that its file does not show yet. Any other is
 * taken as it is, and what it lacks is named. */
static void flush_if_served(const struct invocation *call, const char *shard)
{
    h5writer *client = NULL;
    struct error ignored = {0};
    if (session_open(call, shard, SESSION_RUNNING, &client, &ignored) == 0) {
        client_call(client, json_pack("{ss}", "op", "flush"), NULL, &ignored);
        session_close(client);
    }
    error_clear(&ignored);
}

static int run(const struct invocation *call, struct error *err)
{
    const char *const *shards = call->operands.items + 1;
    size_t count = call->operands.count - 1;
    for (size_t i = 0; i < count; i++)
        flush_if_served(call, shards[i]);
    json_t *result = NULL;
    if (rescue_stitch(call->operands.items[0], shards, count, &result, err) != 0)
        return -1;
    outcome_print(call, json_object_get(result, "file"), result);
    json_decref(result);
    return 0;
}

const struct command stitch_command = {
    .name = "stitch",
    .operands = "OUT SHARD...",
    .summary = "Present several stores as one file of virtual datasets",
    .details = "Each shard holds some chunks of one run, under their numbers in the whole. No data "
               "is copied: OUT names the shards by relative paths, so move them together. A chunk "
               "in two shards is refused, and a chunk in none is named as missing.\n\n"
               "Run it again when the shards have changed. It replaces only a file that it made.",
    .run = run,
};
