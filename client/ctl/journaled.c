#include "client/ctl/journaled.h"

#include "base/file.h"
#include "base/os/os.h"
#include "base/path.h"
#include "base/takeover.h"
#include "base/text.h"
#include "client/ctl/open_files.h"
#include "client/ctl/output.h"
#include "client/ctl/reply.h"
#include "client/ctl/summary.h"
#include "daemon/api/reductions.h"
#include "daemon/journal/recovery.h"
#include "proto/owner.h"
#include "rescue/stores.h"

#include <fcntl.h>
#include <inttypes.h>
#include <unistd.h>

static bool has_sidecar(const char *path, const char *suffix)
{
    return recovery_finds_sidecar(io_system(), path, suffix);
}

static bool has_any_sidecar(const char *path)
{
    return has_sidecar(path, JOURNAL_SUFFIX) || has_sidecar(path, JOURNAL_DRAFT_SUFFIX) ||
           has_sidecar(path, JOURNAL_NEW_FILE_SUFFIX);
}

/* The pid of the daemon that has locked the file, or the new one beside it, or 0. */
static pid_t find_daemon(const char *resolved)
{
    const char *suffixes[] = {"", JOURNAL_NEW_FILE_SUFFIX};
    pid_t holder = 0;
    for (size_t i = 0; i < COUNT_OF(suffixes) && holder == 0; i++) {
        char *path = text_format("%s%s", resolved, suffixes[i]);
        int fd = path_open(path, O_RDONLY);
        if (fd >= 0) {
            holder = os_range_lock_holder(fd);
            close(fd);
        }
        free(path);
    }
    return holder;
}

/* Frees the client. */
static int list_files(h5writer *client, json_t **list, struct error *err)
{
    int result = client_call(client, json_pack("{ss}", "op", "file_list"), list, err);
    client_free(client);
    return result;
}

/* A daemon with --store is found by its file, and one with --root by its pid. */
static int reach_daemon(const struct invocation *call, pid_t pid, const char *path,
                        h5writer **client, struct error *err)
{
    struct runtime_entry entry;
    if (runtime_locate_folder(NULL, pid, &entry, err) != 0)
        return -1;
    char *address = address_format(&(struct address){ADDRESS_UNIX, entry.socket, 0});
    const char *target = access(entry.socket, F_OK) == 0 ? address : path;
    int result = session_open(call, target, SESSION_FOLDER, client, err);
    free(address);
    runtime_entry_clear(&entry);
    return result;
}

/* What the daemon says of the file, or NULL if it is another user's, or has closed it by now. */
static json_t *ask_daemon(const struct invocation *call, pid_t pid, const char *resolved)
{
    struct error ignored = {0};
    h5writer *client = NULL;
    json_t *list = NULL;
    if (reach_daemon(call, pid, resolved, &client, &ignored) == 0)
        (void)list_files(client, &list, &ignored);
    json_t *path = text_json(resolved);
    json_t *found = NULL;
    json_t *files = json_object_get(list, "files");
    for (size_t i = 0; i < json_array_size(files) && found == NULL; i++)
        if (json_equal(json_object_get(json_array_get(files, i), "path"), path))
            found = json_incref(json_array_get(files, i));
    json_decref(path);
    json_decref(list);
    error_clear(&ignored);
    return found;
}

static const char *text_of(const json_t *object, const char *key)
{
    return json_string_value(json_object_get(object, key));
}

static void print_open_file(const json_t *file)
{
    if (text_of(file, "writer") == NULL) {
        const char *host = text_of(file, "host");
        output_line("%s   written through the daemon with pid %" PRIu64
                    "%s%s, which is out of reach",
                    text_of(file, "path"), reply_count(file, "pid"), host != NULL ? " on " : "",
                    host != NULL ? host : "");
        return;
    }
    bool reads = json_is_true(json_object_get(file, "readonly"));
    output_line("%s   %s   %s by %s", text_of(file, "path"),
                text_size(reply_count(file, "length")).text, reads ? "read" : "written",
                text_of(file, "writer"));
    uint64_t commits = reply_count(file, "commits");
    double idle = json_number_value(json_object_get(file, "idle_seconds"));
    if (commits > 0)
        output_line("%" PRIu64 " commit%s since it was opened; the last was %.0f s ago", commits,
                    output_plural(commits), idle);
    else if (!reads)
        output_line("no commit since it was opened %.0f s ago", idle);
}

static void print_status(const json_t *status)
{
    print_open_file(status);
    summary_print_reductions(status);
}

static void add_reductions(const char *resolved, json_t *status)
{
    struct file file = {0};
    if (file_open(&file, io_system(), resolved, 0) != 0)
        return;
    struct io_disk disk = file_disk(&file);
    reductions_of_journal(&disk, status);
    file_close(&file);
}

/* `host` is NULL for a daemon of this machine. */
static void show_open_file(const struct invocation *call, const char *resolved, pid_t pid,
                           const char *host)
{
    json_t *status = json_pack("{so si sn ss*}", "path", text_json(resolved), "pid", pid, "writer",
                               "host", host);
    json_t *told = host == NULL ? ask_daemon(call, pid, resolved) : NULL;
    if (told != NULL)
        json_object_update(status, told);
    add_reductions(resolved, status);
    output_result(status, call->json, print_status);
    json_decref(told);
    json_decref(status);
}

/* False if no daemon has the file. On a share only its record tells. */
static bool show_if_open(const struct invocation *call, const char *resolved)
{
    pid_t pid = find_daemon(resolved);
    char *path = text_format("%s" OWNER_SUFFIX, resolved);
    struct owner_record record = {0};
    const char *host = NULL;
    if (pid == 0 && takeover_finds_live_owner(path, &record)) {
        pid = (pid_t)reply_count(record.json, "pid");
        host = owner_record_is_of_this_boot(&record) ? NULL : text_of(record.json, "host");
    }
    if (pid > 0)
        show_open_file(call, resolved, pid, host);
    owner_record_clear(&record);
    free(path);
    return pid > 0;
}

static void print_left_journal(const json_t *status)
{
    uint64_t commits = reply_count(status, "unpublished");
    char *word = text_shell_word(text_of(status, "path"));
    output_line("%s   its writer was cut off", text_of(status, "path"));
    if (json_is_true(json_object_get(status, "marked")))
        output_line("a commit is half copied into place, so other programs refuse the file");
    else
        output_line("%" PRIu64 " commit%s durable but not yet shown to readers", commits,
                    commits == 1 ? " is" : "s are");
    output_line("To finish its journal, run: h5writerctl resume --store %s", word);
    free(word);
}

static int show_left_journal(const struct invocation *call, const char *resolved, struct error *err)
{
    struct journal_finding finding;
    if (recovery_examine(io_system(), resolved, &finding, err) != 0)
        return -1;
    json_t *status =
        json_pack("{so sn sn sI sb}", "path", text_json(resolved), "pid", "writer", "unpublished",
                  (json_int_t)finding.commits, "marked", finding.marked);
    output_result(status, call->json, print_left_journal);
    json_decref(status);
    return 0;
}

int journaled_show_file(const struct invocation *call, const char *target, bool *shown,
                        struct error *err)
{
    *shown = false;
    char *resolved = address_has_scheme(target) ? NULL : path_resolve(target);
    int result = 0;
    if (resolved != NULL && has_any_sidecar(resolved) && !owner_is_alive(resolved)) {
        bool is_open = show_if_open(call, resolved);
        *shown = is_open || has_sidecar(resolved, JOURNAL_SUFFIX);
        if (*shown && !is_open)
            result = show_left_journal(call, resolved, err);
    }
    free(resolved);
    return result;
}

static void print_folder(const json_t *list)
{
    const json_t *files = json_object_get(list, "files");
    const json_t *stores = json_object_get(list, "stores");
    open_files_print_title(list);
    for (size_t i = 0; i < json_array_size(stores); i++) {
        char *progress = open_files_progress(json_array_get(stores, i));
        output_line("%s   %s", text_of(json_array_get(stores, i), "path"), progress);
        free(progress);
    }
    for (size_t i = 0; i < json_array_size(files); i++)
        print_open_file(json_array_get(files, i));
}

int journaled_show_folder(const struct invocation *call, h5writer *client, struct error *err)
{
    json_t *list = NULL;
    if (list_files(client, &list, err) != 0)
        return -1;
    output_result(list, call->json, print_folder);
    json_decref(list);
    return 0;
}

/* A file with the mark and no journal must not be sent on to `adopt`, as a foreign file is. */
static int refuse_lost_journal(const char *path, struct error *err)
{
    struct journal_finding finding;
    if (recovery_examine(io_system(), path, &finding, err) != 0 && err->code == ERROR_CORRUPT)
        return -1;
    error_clear(err);
    return 0;
}

int journaled_resume(const struct invocation *call, const char *target, bool *done,
                     struct error *err)
{
    *done = false;
    /* The start of a store finishes its journal. */
    if (address_has_scheme(target) || stores_include(target))
        return 0;
    if (!has_any_sidecar(target))
        return refuse_lost_journal(target, err);
    struct journal_finding finding;
    if (recovery_finish(io_system(), target, &finding, err) != 0)
        return -1;
    *done = access(target, F_OK) == 0;
    if (!*done)
        return 0;
    output_note("%s is whole, and shows its last commit. Its journal held %" PRIu64 " commit%s.",
                target, finding.commits, output_plural(finding.commits));
    if (call->json) {
        json_t *result = json_pack("{so sI}", "path", text_json(target), "recovered",
                                   (json_int_t)finding.commits);
        output_json(result);
        json_decref(result);
    }
    return 0;
}
