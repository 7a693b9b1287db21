#include "base/clock.h"
#include "base/os/os.h"
#include "client/ctl/output.h"
#include "client/ctl/reply.h"
#include "client/ctl/session.h"

#include <inttypes.h>
#include <unistd.h>

/* From the reply, which says that the store is closed, to the end of the process. */
#define EXIT_SECONDS 5

static int run(const struct invocation *call, struct error *err)
{
    h5writer *client = NULL;
    if (session_open(call, NULL, SESSION_RUNNING, &client, err) != 0 &&
        session_open_for_files(call, &client, err) != 0)
        return -1;
    const json_t *welcome = peer_welcome(client_peer(client));
    json_t *served =
        json_object_get(welcome, json_object_get(welcome, "root") != NULL ? "root" : "store");
    uint64_t pid = reply_count(welcome, "pid");
    bool local = peer_is_local(client_peer(client));
    bool shared = peer_is_shared(client_peer(client));
    int process = local && !shared ? os_watch_process((pid_t)pid) : -1;
    int result = client_call(client, json_pack("{ss}", "op", "stop"), NULL, err);
    if (result != 0 && client_saw_stop(client)) /* someone else was first */
        result = 0;
    if (process >= 0) {
        clock_poll(process, POLLIN, result == 0 ? EXIT_SECONDS : 0);
        close(process);
    }
    json_t *stopped =
        json_pack("{sO? sI sb}", "store", served, "pid", (json_int_t)pid, "stopped", true);
    if (result == 0 && call->json)
        output_json(stopped);
    else if (result == 0 && shared)
        output_line("Closed %s. Its daemon (pid %" PRIu64 ") goes on.", json_string_value(served),
                    pid);
    else if (result == 0)
        output_line("Stopped the daemon of %s (pid %" PRIu64 ").", json_string_value(served), pid);
    json_decref(stopped);
    client_free(client);
    return result;
}

const struct command stop_command = {
    .name = "stop",
    .summary = "Stop the daemon cleanly, and wait until it has",
    .details = "Its producers do not start a private daemon again. If no daemon is running, the "
               "exit status is 3.\n\nFor one store under a daemon's --root, it closes only that "
               "store. The daemon's address alone stops the daemon.",
    .uses_daemon = true,
    .run = run,
};
