#include "client/ctl/command.h"

#include "base/text.h"
#include "client/ctl/outcome.h"
#include "client/ctl/output.h"
#include "daemon/adopt/adopt.h"
#include "daemon/adopt/undo.h"
#include "daemon/api/advice.h"
#include "rescue/stores.h"

#include <errno.h>
#include <signal.h>
#include <unistd.h>

struct attempt {
    struct adopt_options options;
    bool made; /* false if the file turned out to be a store already */
    json_t *decisions;
    bool json;
};

/* As text they are told before the file changes, and so need not be told again. */
static void tell_decisions(const struct attempt *attempt)
{
    if (attempt->json)
        return;
    for (size_t i = 0; i < json_array_size(attempt->decisions); i++)
        output_line("%s", json_string_value(json_array_get(attempt->decisions, i)));
    (void)fflush(stdout);
    json_array_clear(attempt->decisions);
}

static int adopt(void *context, const char *path, const struct catalog *old,
                 struct catalog **catalog, json_t *notices, struct error *err)
{
    struct attempt *attempt = context;
    (void)notices; /* the store would log the decisions, but they are this command's result */
    attempt->made = true;
    if (adopt_file(&attempt->options, path, old, catalog, attempt->decisions, err) != 0)
        return -1;
    tell_decisions(attempt);
    return 0;
}

static bool has_options(const struct adopt_options *options)
{
    return options->done != NULL || options->has_upto || options->rows != 0;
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
    if (option_given(call, "undo") && (has_options(options) || option_given(call, "dry-run")))
        return error_set(err, ERROR_USAGE, "--undo takes no other option");
    return 0;
}

/* Opening the store adopts the file, and closing it answers the request for its status. */
static int open_and_close(const char *path, struct attempt *attempt, struct request *status,
                          struct error *err)
{
    struct store_options options = {
        .path = path,
        .io = io_system(),
        .identify = adopt_identify,
        .adopt = adopt,
        .adopt_context = attempt,
        .take_foreign = true,
    };
    struct store *store = NULL;
    if (api_open(&options, adopt_check, &store, err) != 0)
        return -1;
    status->message = json_pack("{ss}", "op", "status");
    api_submit(store, status);
    if (api_close(store, NULL, err) != 0)
        return -1;
    return status->reply != NULL ? 0 : error_copy(err, &status->error);
}

static int refuse_options(const char *path, struct error *err)
{
    char *word = text_shell_word(path);
    error_format(err, ERROR_REFUSED,
                 "%s is a store already, so the options were not applied. To adopt it anew, first "
                 "run `h5writerctl adopt %s --undo`. To drop chunks, use `h5writerctl resume %s "
                 "--from N`, which keeps them for `undo`",
                 path, word, word);
    free(word);
    return -1;
}

static int make_store(const struct invocation *call, const char *path, struct attempt *attempt,
                      struct error *err)
{
    struct request status = {0};
    int result = open_and_close(path, attempt, &status, err);
    if (result == 0 && !attempt->made && has_options(&attempt->options))
        result = refuse_options(path, err);
    else if (result == 0 && !attempt->made)
        output_note("%s is a store already.", path);
    json_t *reply = request_reply_json(&status);
    json_object_set(reply, "notices", attempt->decisions);
    if (result == 0)
        outcome_print(call, json_object_get(reply, "store"), reply);
    json_decref(reply);
    request_clear(&status);
    return result;
}

static void print_verdict(const char *path, const struct attempt *attempt, const char *verdict)
{
    tell_decisions(attempt);
    json_t *result = json_pack("{so sO}", "file", text_json(path), "notices", attempt->decisions);
    if (attempt->json)
        output_json(result);
    else
        output_line("%s %s.", path, verdict);
    json_decref(result);
}

static int rehearse(const char *path, struct attempt *attempt, struct error *err)
{
    if (stores_include(path))
        return refuse_options(path, err);
    struct catalog *catalog = NULL;
    if (adopt_file(&attempt->options, path, NULL, &catalog, attempt->decisions, err) != 0)
        return -1;
    struct ranges missing = catalog_missing_chunks(catalog);
    if (missing.count > 0)
        json_array_append_new(attempt->decisions,
                              json_sprintf("Missing chunks: %s.", ranges_text(&missing).text));
    print_verdict(path, attempt, "can be adopted. Nothing was changed");
    vec_free(&missing);
    catalog_free(catalog);
    return 0;
}

static int take_back(const char *path, struct attempt *attempt, struct error *err)
{
    if (adopt_undo(path, attempt->decisions, err) != 0) {
        advice_add(err, path, NULL);
        return -1;
    }
    print_verdict(path, attempt, "is as it was before its adoption");
    return 0;
}

static int run(const struct invocation *call, struct error *err)
{
    const char *path = call->operands.items[0];
    struct attempt attempt = {.json = call->json};
    if (parse_options(call, &attempt.options, err) != 0)
        return -1;
    if (access(path, F_OK) != 0)
        return error_set(err, ERROR_UNAVAILABLE, "%s: %s", path, strerror(errno));
    (void)signal(SIGIO, SIG_IGN);
    (void)signal(SIGXFSZ, SIG_IGN);
    attempt.decisions = json_array();
    int result = 0;
    if (option_given(call, "undo"))
        result = take_back(path, &attempt, err);
    else if (option_given(call, "dry-run"))
        result = rehearse(path, &attempt, err);
    else
        result = make_store(call, path, &attempt, err);
    json_decref(attempt.decisions);
    return result;
}

const struct command adopt_command = {
    .name = "adopt",
    .operands = "FILE",
    .summary = "Turn an HDF5 file into a store, without copying its data",
    .details = "Datasets that share the first axis of the largest one get chunks, and the others "
               "are whole arrays. A chunk counts if all of them store it and the options allow it. "
               "Any other is missing, for a producer to write. Every stored value reads as before, "
               "unless --done or --upto hides it, and then adopt first says how many rows.\n\n"
               "It also brings back a store whose manifest was lost. The next verify supplies the "
               "checksums.",
    .options =
        (const struct command_option[]){
            {"done", "DATASET", "Count only the rows that this flag or index calls finished",
             false},
            {"upto", "N", "Count only the first N rows", false},
            {"rows", "R", "Make chunks of R rows", false},
            {"dry-run", NULL, "Only say what would be decided and hidden", false},
            {"undo", NULL, "Put the file back as it was, until its first new commit", false},
            {0},
        },
    .run = run,
};
