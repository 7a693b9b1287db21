#include "base/text.h"
#include "client/ctl/listing.h"
#include "client/ctl/open_files.h"
#include "client/ctl/output.h"
#include "client/ctl/reply.h"
#include "client/ctl/session.h"

#include <inttypes.h>

/* An earlier daemon gives only the path. */
static void add_name(struct listing *listing, const json_t *file)
{
    const char *name = json_string_value(json_object_get(file, "name"));
    listing_add(listing, "%s",
                name != NULL ? name : json_string_value(json_object_get(file, "path")));
}

static void add_store(struct listing *listing, const json_t *store)
{
    uint64_t clients = reply_count(store, "clients");
    bool has_size = json_is_integer(json_object_get(store, "bytes"));
    char *progress = open_files_progress(store);
    add_name(listing, store);
    listing_add(listing, "chunks");
    listing_add(listing, "%s", progress);
    listing_add(listing, "%" PRIu64 " client%s", clients, output_plural(clients));
    listing_add(listing, "%s", has_size ? text_size(reply_count(store, "bytes")).text : "-");
    free(progress);
}

static void add_file(struct listing *listing, const json_t *file)
{
    uint64_t commits = reply_count(file, "commits");
    double idle = json_number_value(json_object_get(file, "idle_seconds"));
    add_name(listing, file);
    listing_add(listing, "h5py");
    if (json_is_true(json_object_get(file, "readonly")))
        listing_add(listing, "only read");
    else if (commits == 0)
        listing_add(listing, "no commit in %.0f s", idle);
    else
        listing_add(listing, "%" PRIu64 " commit%s, the last %.0f s ago", commits,
                    output_plural(commits), idle);
    listing_add(listing, "%s", json_string_value(json_object_get(file, "writer")));
    listing_add(listing, "%s", text_size(reply_count(file, "length")).text);
}

static void print_list(const json_t *list)
{
    const json_t *stores = json_object_get(list, "stores");
    const json_t *files = json_object_get(list, "files");
    open_files_print_title(list);
    struct listing *listing = listing_new(5, 4);
    for (size_t i = 0; i < json_array_size(stores); i++)
        add_store(listing, json_array_get(stores, i));
    for (size_t i = 0; i < json_array_size(files); i++)
        add_file(listing, json_array_get(files, i));
    listing_print(listing);
}

static int run(const struct invocation *call, struct error *err)
{
    if (!option_given(call, "connect"))
        return error_set(err, ERROR_USAGE,
                         "list needs --connect ADDRESS, from the daemon's ready line. For one "
                         "file, use `h5writerctl status`");
    h5writer *client = NULL;
    if (session_open(call, NULL, SESSION_FOLDER, &client, err) != 0)
        return -1;
    json_t *list = NULL;
    int result = client_call(client, json_pack("{ss}", "op", "file_list"), &list, err);
    client_free(client);
    if (result == 0)
        output_result(list, call->json, print_list);
    json_decref(list);
    return result;
}

const struct command list_command = {
    .name = "list",
    .summary = "Show the files that a daemon has open, and their progress",
    .details = "It is for a daemon with --root, and needs --connect. It shows stores of chunks and "
               "the files of h5py programs. A store that does not answer within two seconds, as "
               "when its disk hangs, is shown as stalled.",
    .uses_daemon = true,
    .run = run,
};
