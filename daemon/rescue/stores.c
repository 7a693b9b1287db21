#include "daemon/rescue/stores.h"

#include "daemon/rescue/adopt.h"
#include "daemon/rescue/report.h"
#include "daemon/store/examine.h"
#include "proto/text.h"

#include <errno.h>
#include <signal.h>
#include <unistd.h>

static char *manifest_of(const char *path)
{
    char *resolved = realpath(path, NULL);
    char *manifest = text_format("%s.manifest", resolved != NULL ? resolved : path);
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

static struct store_options options_for(const char *path)
{
    signal(SIGIO, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
    return (struct store_options){.path = path,
                                  .io = io_system(),
                                  .memory = MINIMUM_MEMORY,
                                  .repair = true,
                                  .identify = rescue_identify,
                                  .adopt = rescue_adopt};
}

static struct ranges rows_dropped(const struct dataset *dataset, const json_t *drops)
{
    struct ranges chunks = {0}, rows = {0};
    size_t i;
    const json_t *drop;
    json_array_foreach (drops, i, drop) {
        const json_t *id = json_array_get(drop, 1);
        if (json_is_null(id) ? dataset_has_chunks(dataset) : json_integer_value(id) == dataset->id)
            ranges_from_json(json_array_get(drop, 2), &chunks);
    }
    vec_foreach (range, &chunks) {
        const struct slot *slot;
        table_foreach (slot, chunk, &dataset->slots, range->start, range->stop)
            if (slot->shelf == 0)
                ranges_add(&rows, slot_rows(slot));
    }
    vec_free(&chunks);
    return rows;
}

static void report_losses(json_t *report, const struct catalog *catalog, const json_t *drops)
{
    uint64_t total = catalog_total(catalog);
    vec_foreach (each, &catalog->datasets) {
        const struct dataset *dataset = *each;
        if (dataset->schema->value != NULL)
            continue;
        char *path = text_format("/%s", dataset->schema->name);
        uint64_t rows = catalog_length(dataset, total);
        struct ranges lost = rows_dropped(dataset, drops);
        struct ranges unwritten = ranges_gaps(&dataset->live_rows, (struct range){0, rows});
        report_dataset(report, path, rows, ranges_size(&dataset->live_rows) - ranges_size(&lost));
        report_rows(report, "lost_rows", path, &lost);
        report_rows(report, "unwritten_rows", path, &unwritten);
        vec_free(&lost);
        vec_free(&unwritten);
        free(path);
    }
}

/* Reports what a start that may rebuild the header would find, or fails as that would. */
static int examine(const char *path, json_t *report, struct error *err)
{
    struct store_options options = options_for(path);
    struct catalog *catalog;
    json_t *drops = json_array();
    int result = store_examine(&options, &catalog, json_object_get(report, "problems"), drops, err);
    if (result == 0)
        report_losses(report, catalog, drops);
    if (result == 0 && report_count(report, "problems") > 0)
        report_add(report, "fixes", "Bring the header and the manifest up to date.");
    if (catalog != NULL)
        catalog_free(catalog);
    json_decref(drops);
    return result;
}

void stores_doctor(const char *path, const char *writer, json_t *report)
{
    struct error err = {0};
    if (is_served(path)) {
        report_add(report, "notes", "It is a store that a daemon is serving.");
        report_next(report, "status --store", path);
    } else if (writer != NULL) {
        report_writer(report, path, writer);
    } else if (examine(path, report, &err) != 0) {
        report_hopeless(report, "%s", err.message);
    } else {
        report_add(report, "notes", "It is a store. Only verify reads all of its data.");
        report_next(report, report_count(report, "fixes") > 0 ? "repair" : "verify --store", path);
    }
    error_clear(&err);
}

int stores_repair(const char *path, json_t **report, struct error *err)
{
    if (is_served(path))
        return error_set(err, ERROR_BUSY,
                         "%s is a store that a daemon is serving, so it needs no repair", path);
    /* A start recovers, and a clean stop publishes. */
    struct store_options options = options_for(path);
    struct store *store;
    struct request *finished;
    *report = report_new();
    if (examine(path, *report, err) != 0 || store_open(&options, &store, err) != 0 ||
        store_close(store, &finished, err) != 0) {
        json_decref(*report);
        return -1;
    }
    report_next(*report, "resume --store", path);
    return 0;
}
