#include "client/ctl/completion.h"

#include "base/path.h"
#include "base/takeover.h"
#include "base/text.h"
#include "daemon/adopt/adopt.h"
#include "daemon/api/api.h"
#include "daemon/journal/recovery.h"
#include "daemon/store/history.h"
#include "proto/owner.h"

#include <errno.h>
#include <inttypes.h>
#include <sys/stat.h>
#include <unistd.h>

static int advise(const char *path, const char *command, const char *purpose, struct error *err)
{
    char *word = text_shell_word(path);
    error_suffix(err, "`h5writerctl %s %s` %s", command, word, purpose);
    free(word);
    return -1;
}

int completion_check(const char *label, struct run_progress progress, struct error *err)
{
    if (!progress.has_total) {
        error_format(err, ERROR_INCOMPLETE, "%s is not complete, since its total is unknown",
                     label);
        return advise(label, "resize --total N", "gives it one", err);
    }
    if (progress.next < progress.total)
        return error_set(err, ERROR_INCOMPLETE,
                         "%s is not complete: of its %" PRIu64
                         " chunks, the first that is missing is %" PRIu64,
                         label, progress.total, progress.next);
    return 0;
}

static uint64_t first_missing(const struct paged_ranges *chunks)
{
    struct range first = paged_ranges_next(chunks, 0);
    return first.start == 0 ? first.stop : 0;
}

static int find_dataset(const char *path, const struct catalog *catalog, const char *name,
                        const struct dataset **dataset, struct error *err)
{
    char *normal = NULL;
    if (schema_normal_path(name, &normal, err) != 0)
        return -1;
    *dataset = catalog_find(catalog, normal);
    free(normal);
    if (*dataset == NULL || !dataset_has_chunks(*dataset))
        return error_set(err, ERROR_NOT_FOUND, "%s has no dataset '%s' with chunks", path, name);
    return 0;
}

static int check_catalog(const char *path, const struct catalog *catalog,
                         const struct option_values *names, uint64_t *total, struct error *err)
{
    *total = catalog_total(catalog);
    uint64_t next = names->count == 0 ? first_missing(catalog_complete(catalog)) : UINT64_MAX;
    vec_foreach (name, names) {
        const struct dataset *dataset = NULL;
        if (find_dataset(path, catalog, *name, &dataset, err) != 0)
            return -1;
        next = MIN(next, first_missing(&dataset->chunks));
    }
    return completion_check(path, (struct run_progress){*total != TOTAL_UNKNOWN, *total, next},
                            err);
}

/* The manifest may be growing meanwhile, so a failure proves nothing while it has an owner. */
static int read_history(const char *path, struct history *history, struct error *err)
{
    char *manifest_path = text_format("%s" MANIFEST_SUFFIX, path);
    struct manifest *manifest = manifest_new();
    int result = file_open(manifest_file(manifest), io_system(), manifest_path, 0);
    if (result == -ENOENT) {
        error_format(err, ERROR_REFUSED,
                     "%s is not a store of chunks: it has no manifest. If it was renamed or moved, "
                     "do the same with its manifest",
                     path);
        advise(path, "doctor", "says what it holds", err);
    } else if (result != 0) {
        file_error(manifest_path, "open it", result, err);
    } else if (history_read(manifest, history, err) != 0) {
        result = advise(path, "doctor", "says what can be done", err);
    }
    manifest_free(manifest);
    free(manifest_path);
    return result == 0 ? 0 : -1;
}

/* Checks the file against the manifest, as a start would. */
static int check_file(const char *path, const struct option_values *names, uint64_t *total,
                      struct error *err)
{
    struct store_options options = {
        .path = path, .io = io_system(), .identify = adopt_identify, .adopt = adopt_file};
    struct catalog *catalog = NULL;
    struct records drops = {0};
    json_t *problems = json_array();
    int result = api_examine(&options, NULL, &catalog, problems, &drops, err);
    if (result == 0 && json_array_size(problems) > 0) {
        error_format(err, ERROR_INCOMPLETE, "%s", json_string_value(json_array_get(problems, 0)));
        result = advise(path, "resume", "brings it up to date", err);
    } else if (result == 0 && catalog != NULL) { /* which may be newer than the one before */
        result = check_catalog(path, catalog, names, total, err);
    }
    json_decref(problems);
    records_free(&drops);
    catalog_free(catalog);
    return result;
}

/* `store_id`, unless NULL, is the one that the store must have. */
static int check_store(const char *path, const uint64_t *store_id,
                       const struct option_values *names, uint64_t *total, struct error *err)
{
    struct history history = {0};
    int result = read_history(path, &history, err);
    if (result == 0 && store_id != NULL && *store_id != history.catalog->store_id)
        result = error_set(err, ERROR_MISMATCH, "%s is another store", path);
    if (result == 0)
        result = check_catalog(path, history.catalog, names, total, err);
    /* check_file would find this too, but only by reading all the data that is not shown. */
    if (result == 0 &&
        history.headers.items[history.headers.count - 1].commit < history.catalog->commit) {
        error_format(err, ERROR_INCOMPLETE,
                     "%s has all its chunks, but the file does not show its latest commits yet",
                     path);
        result = advise(path, "resume", "brings it up to date", err);
    }
    history_free(&history);
    return result == 0 ? check_file(path, names, total, err) : -1;
}

bool completion_shows_in_files(const char *path, uint64_t store_id,
                               const struct option_values *names, uint64_t *total)
{
    struct error ignored = {0};
    bool complete = check_store(path, &store_id, names, total, &ignored) == 0;
    error_clear(&ignored);
    return complete;
}

/* The daemon of an h5py program owns its file too, but will never make it a store. */
static bool has_daemon(const char *path)
{
    if (recovery_finds_sidecar(io_system(), path, JOURNAL_SUFFIX) &&
        !recovery_finds_sidecar(io_system(), path, MANIFEST_SUFFIX))
        return false;
    char *record_path = text_format("%s" OWNER_SUFFIX, path);
    struct owner_record record = {0};
    bool found = owner_is_alive(path) || takeover_finds_live_owner(record_path, &record);
    owner_record_clear(&record);
    free(record_path);
    return found;
}

static int check_readable(const char *path, const struct stat *file, struct error *err)
{
    if (!S_ISREG(file->st_mode))
        return error_set(err, ERROR_REFUSED, "%s is not a regular file. Name the store's file",
                         path);
    char *manifest_path = text_format("%s" MANIFEST_SUFFIX, path);
    const char *paths[] = {path, manifest_path};
    int result = 0;
    for (size_t i = 0; i < COUNT_OF(paths) && result == 0; i++)
        if (access(paths[i], R_OK) != 0 && errno == EACCES)
            result = error_set(err, ERROR_REFUSED, "%s: %s. Give the address of its daemon instead",
                               paths[i], strerror(EACCES));
    free(manifest_path);
    return result;
}

int completion_of_files(const char *path, const struct option_values *names,
                        struct sighting *sighting, struct error *err)
{
    struct stat file;
    char *resolved = path_resolve(path);
    int result = 0;
    if (resolved == NULL || stat(resolved, &file) != 0) {
        if (errno == ENOENT)
            error_format(&sighting->lack, ERROR_INCOMPLETE, "there is no store at %s", path);
        else
            result = error_set(err, ERROR_REFUSED, "%s: %s", path, strerror(errno));
    } else if ((result = check_readable(resolved, &file, err)) == 0) {
        /* In this order, the files hold the last words of a daemon that is found to be gone. */
        sighting->state = has_daemon(resolved) ? RUN_GOING : RUN_UNATTENDED;
        if (check_store(resolved, NULL, names, &sighting->total, &sighting->lack) == 0)
            sighting->state = RUN_COMPLETE;
    }
    free(resolved);
    return result;
}
