#include "client/ctl/output.h"
#include "client/ctl/session.h"
#include "client/ctl/summary.h"

static void print_resized(const json_t *status)
{
    char *progress = summary_count(status);
    char *missing = summary_missing(status);
    output_line("%s: %s; %s", json_string_value(json_object_get(status, "store")), progress,
                missing);
    free(missing);
    free(progress);
}

static int read_request(const struct invocation *call, json_t **request, struct error *err)
{
    uint64_t total = 0;
    uint64_t length = 0;
    if (!option_given(call, "total"))
        return error_set(err, ERROR_USAGE, "resize needs --total N, the new number of chunks");
    if (option_number(call, "total", &total, err) != 0 ||
        option_number(call, "length", &length, err) != 0)
        return -1;
    *request = json_pack("{ss sI so*}", "op", "resize", "total", (json_int_t)total, "length",
                         option_given(call, "length") ? json_integer((json_int_t)length) : NULL);
    return 0;
}

static int run(const struct invocation *call, struct error *err)
{
    json_t *request = NULL;
    json_t *status = NULL;
    h5writer *client = NULL;
    int result = read_request(call, &request, err);
    if (result == 0)
        result = session_open(call, NULL, SESSION_START, &client, err);
    if (result == 0)
        result = client_require_revision(client, "resize a run", err);
    if (result == 0)
        result = client_call(client, json_incref(request), &status, err);
    session_close(client);
    if (result == 0) {
        output_result(status, call->json, print_resized);
        result = summary_warn_if_unshown(call, status);
    }
    json_decref(request);
    json_decref(status);
    return result;
}

const struct command resize_command = {
    .name = "resize",
    .summary = "Lengthen or shorten a run",
    .details = "It changes all datasets in one commit, and refuses to cut off a committed chunk. "
               "Producers that are running go on. It also gives a total to a run that has none.",
    .options =
        (const struct command_option[]){
            {"total", "N", "The new number of chunks. Required.", false},
            {"length", "ROWS", "The new size of axis 0, if the last chunk is to be short", false},
            {0},
        },
    .uses_daemon = true,
    .run = run,
};
