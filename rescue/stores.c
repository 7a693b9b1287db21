#include "rescue/stores.h"

#include "base/text.h"
#include "daemon/adopt/adopt.h"
#include "daemon/api/api.h"
#include "daemon/store/manifest.h"
#include "rescue/report.h"
#include "rescue/store_rows.h"

#include <errno.h>
#include <signal.h>
#include <unistd.h>

static char *manifest_of(const char *path)
{
    char *resolved = realpath(path, NULL);
    char *manifest = text_format("%s" MANIFEST_SUFFIX, resolved != NULL ? resolved : path);
    free(resolved);
    return manifest;
}

bool stores_include(const char *path)
{
    char *manifest = manifest_of(path);
    bool found = access(manifest, F_OK) == 0 && access(path, F_OK) == 0;
    free(manifest);
    return found;
}

static bool is_served(const char *path)
{
    struct io *io = io_system();
    char *manifest = manifest_of(path);
    int fd = io->open(io, manifest, 0);
    free(manifest);
    if (fd < 0)
        return false;
    bool served = io->lock(io, fd, false, &(pid_t){0}) == -EWOULDBLOCK;
    io->close(io, fd);
    return served;
}

static struct store_options options_for(const char *path, const struct rescue_options *options)
{
    signal(SIGIO, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
    return (struct store_options){
        .path = path,
        .io = io_system(),
        .repair = true,
        .identify = adopt_identify,
        .discard_edits = options->discard_edits,
        .adopt = adopt_file,
    };
}

/* Reports what a start that may rebuild the header would find, or fails as that would. */
static int examine(const char *path, const struct rescue_options *options, json_t *report,
                   struct error *err)
{
    struct store_options start = options_for(path, options);
    struct catalog *catalog;
    struct records drops = {0};
    int result = api_examine(&start, adopt_check, &catalog, json_object_get(report, "problems"),
                             &drops, err);
    if (result == 0 && report_count(report, "problems") > 0) {
        report_add(report, "fixes", "Bring the header and the manifest up to date.");
        report_next_repair(report, path, options);
    }
    if (result == 0 && catalog != NULL)
        result = store_rows_report(path, catalog, &drops, options->read_all, report, err);
    else if (result == 0)
        report_add(report, "notes",
                   "Another program has edited it, so its data was not read. Its next start adopts "
                   "it as it is.");
    catalog_free(catalog);
    records_free(&drops);
    return result;
}

void stores_doctor(const char *path, const struct rescue_options *options, const char *writer,
                   json_t *report)
{
    struct error err = {0};
    if (is_served(path)) {
        report_add(report, "notes", "It is a store that a daemon is serving, so it was not read.");
        report_next(report, "status --store", path);
    } else if (writer != NULL) {
        report_writer(report, path, writer);
    } else if (examine(path, options, report, &err) != 0) {
        report_hopeless(report, "%s", err.message);
    } else {
        report_add(report, "notes", "It is a store.");
        if (report_count(report, "fixes") == 0)
            report_next(report, "verify --store", path);
    }
    error_clear(&err);
}

int stores_repair(const char *path, const struct rescue_options *options, json_t **report,
                  struct error *err)
{
    if (is_served(path))
        return error_set(err, ERROR_BUSY,
                         "%s is a store that a daemon is serving, so it needs no repair", path);
    /* A start recovers, and a clean stop publishes. */
    struct store_options start = options_for(path, options);
    start.examined = true;
    struct store *store;
    *report = report_new();
    if (examine(path, options, *report, err) != 0 ||
        api_open(&start, adopt_check, &store, err) != 0 || api_close(store, NULL, err) != 0) {
        json_decref(*report);
        return -1;
    }
    bool damaged = report_count(*report, "beyond_repair") > 0;
    report_next(*report, damaged ? "verify --store" : "resume --store", path);
    return 0;
}
