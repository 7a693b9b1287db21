#include "base/clock.h"
#include "base/os/os.h"
#include "client/ctl/output.h"
#include "client/ctl/session.h"

#include <inttypes.h>
#include <unistd.h>

/* From the reply, which says that the store is closed, to the end of the process. */
#define EXIT_SECONDS 5

static int run(const struct invocation *call, struct error *err)
{
    struct session *session = NULL;
    if (session_open(call, NULL, SESSION_RUNNING, &session, err) != 0)
        return -1;
    const json_t *welcome = session_welcome(session);
    uint64_t pid = reply_count(welcome, "pid");
    bool local = session->client->peer.address.kind == ADDRESS_UNIX;
    int process = local ? os_watch_process((pid_t)pid) : -1;
    int result = session_request(session, json_pack("{ss}", "op", "stop"), NULL, err);
    if (result != 0 && session->client->stopped) /* someone else was first */
        result = 0;
    if (process >= 0) {
        clock_poll(process, POLLIN, result == 0 ? EXIT_SECONDS : 0);
        close(process);
    }
    json_t *stopped = json_pack("{sO? sI sb}", "store", json_object_get(welcome, "store"), "pid",
                                (json_int_t)pid, "stopped", true);
    if (result == 0 && call->json)
        output_json(stopped);
    else if (result == 0)
        output_line("Stopped the daemon of %s (pid %" PRIu64 ").",
                    json_string_value(json_object_get(welcome, "store")), pid);
    json_decref(stopped);
    session_leave(session);
    return result;
}

const struct command stop_command = {
    .name = "stop",
    .summary = "Stop the daemon cleanly, and wait until it has",
    .details = "Its producers do not start a private daemon again. If no daemon is running, the "
               "exit status is 3.",
    .uses_daemon = true,
    .run = run,
};
