#include "client/ctl/command.h"

#include "client/ctl/outcome.h"
#include "client/ctl/output.h"
#include "daemon/rescue/adopt.h"

#include <errno.h>
#include <signal.h>
#include <unistd.h>

struct attempt {
    struct adopt_options options;
    bool made; /* false if the file turned out to be a store already */
    json_t *decisions;
};

static int adopt(void *context, const char *path, const struct catalog *old,
                 struct catalog **catalog, json_t *notices, struct error *err)
{
    struct attempt *attempt = context;
    (void)notices; /* the store would log the decisions, but they are this command's result */
    attempt->made = true;
    return rescue_adopt(&attempt->options, path, old, catalog, attempt->decisions, err);
}

static int parse_options(const struct invocation *call, struct adopt_options *options,
                         struct error *err)
{
    options->done = option_text(call, "done");
    options->has_upto = option_given(call, "upto");
    if (options->done != NULL && options->has_upto)
        return error_set(err, ERROR_USAGE, "give either --done or --upto, not both");
    if (option_number(call, "upto", &options->upto, err) != 0 ||
        option_number(call, "rows", &options->rows, err) != 0)
        return -1;
    if (option_given(call, "rows") && options->rows == 0)
        return error_set(err, ERROR_USAGE, "--rows must be at least 1");
    return 0;
}

static void wake_nobody(void *context)
{
    (void)context;
}

/* Opening the store adopts the file, and closing it answers the request for its status. */
static int open_and_close(const char *path, struct attempt *attempt, struct request *status,
                          struct error *err)
{
    struct store_options options = {
        .path = path,
        .io = io_system(),
        .memory = MINIMUM_MEMORY,
        .identify = rescue_identify,
        .adopt = adopt,
        .adopt_context = attempt,
        .take_foreign = true,
    };
    struct store *store = NULL;
    (void)signal(SIGIO, SIG_IGN);
    (void)signal(SIGXFSZ, SIG_IGN);
    if (store_open(&options, &store, err) != 0)
        return -1;
    store_set_waker(store, wake_nobody, NULL);
    status->message = json_pack("{ss}", "op", "status");
    store_submit(store, status);
    struct request *finished = NULL;
    if (store_close(store, &finished, err) != 0)
        return -1;
    return status->reply != NULL ? 0 : error_copy(err, &status->error);
}

static int run(const struct invocation *call, struct error *err)
{
    const char *path = call->operands.items[0];
    struct attempt attempt = {0};
    struct request status = {0};
    const struct adopt_options *options = &attempt.options;
    if (parse_options(call, &attempt.options, err) != 0)
        return -1;
    if (access(path, F_OK) != 0)
        return error_set(err, ERROR_UNAVAILABLE, "%s: %s", path, strerror(errno));
    attempt.decisions = json_array();
    int result = open_and_close(path, &attempt, &status, err);
    if (result == 0 && !attempt.made) {
        if (options->done != NULL || options->has_upto || options->rows != 0)
            result = error_set(err, ERROR_REFUSED,
                               "%s is a store already, so the options were not applied. To drop "
                               "chunks, use: h5writerctl resume --from N",
                               path);
        else
            output_note("%s is a store already.", path);
    }
    json_object_set_new(status.reply, "notices", attempt.decisions);
    if (result == 0)
        outcome_print(call, json_object_get(status.reply, "store"), status.reply);
    request_clear(&status);
    return result;
}

const struct command adopt_command = {
    .name = "adopt",
    .operands = "FILE",
    .summary = "Turn an HDF5 file into a store, without copying its data",
    .details = "Datasets that share the first axis of the largest one get chunks, and the others "
               "are whole arrays. A chunk counts if all of them store it and the options allow it. "
               "Any other is missing, for a producer to write, and what it held is given up.\n\n"
               "It also brings back a store whose manifest was lost. The next verify supplies the "
               "checksums.",
    .options =
        (const struct command_option[]){
            {"done", "DATASET", "Count only the rows that this flag or index calls finished",
             false},
            {"upto", "N", "Count only the first N rows", false},
            {"rows", "R", "Make chunks of R rows", false},
            {0},
        },
    .run = run,
};
