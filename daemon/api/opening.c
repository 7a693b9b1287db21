/* Requests that open and finish a run. */
#include "daemon/api/handlers.h"

#include "base/log.h"

#include <inttypes.h>

static int optional_total(const struct request *request, uint64_t *total, struct error *err)
{
    const json_t *given = json_object_get(request->message, "total");
    *total = TOTAL_UNKNOWN;
    return given == NULL || json_is_null(given) ? 0 : request_number(request, "total", total, err);
}

/* A run whose datasets all grow may be made longer; any other change of its total is a mistake. */
static int check_total(const struct catalog *catalog, uint64_t total, bool may_raise,
                       struct error *err)
{
    uint64_t known = catalog_total(catalog);
    may_raise = may_raise && catalog->run.first_fixed == NULL;
    if (known != TOTAL_UNKNOWN && total != known && !(may_raise && total > known))
        return error_set(err, ERROR_MISMATCH,
                         "the run has %" PRIu64 " chunks, not %" PRIu64
                         ". Give that total, or start afresh with overwrite=True",
                         known, total);
    if (total < catalog_chunk_end(catalog))
        return error_set(err, ERROR_MISMATCH,
                         "the total cannot be %" PRIu64 ", since chunk %" PRIu64 " is stored",
                         total, catalog_chunk_end(catalog) - 1);
    return 0;
}

static int overwrite(struct store *store, struct request *request, uint64_t total,
                     const char *fingerprint, struct error *err)
{
    const struct catalog *catalog = catalog_of(store);
    struct record changes[] = {
        {RECORD_DELETE, .path = ""},
        {.kind = RECORD_FORGET},
        {RECORD_TOTAL, .number = total},
        {RECORD_FINGERPRINT, .text = fingerprint},
        {RECORD_EPOCH, .number = catalog->epoch + 1},
        {RECORD_FOREIGN_END, .number = 0},
        {RECORD_LAST_RELEASE, .number = catalog->commit + 1},
    };
    struct records borrowed = {changes, COUNT_OF(changes), 0};
    if (committer_change(store_committer(store), &borrowed, 0, URGENT, err) != 0)
        return -1;
    log_line("%s: started afresh", store_path(store));
    /* The new run can then reuse the old one's space. */
    request_await_publish(store, request, TRIM_MOVE_HEADER);
    return 0;
}

/* JSON libraries differ in how they spell a float. */
static bool same_fingerprint(const char *a, const char *b)
{
    json_t *first = json_loads(a, JSON_DECODE_ANY, NULL);
    json_t *second = json_loads(b, JSON_DECODE_ANY, NULL);
    bool same = strcmp(a, b) == 0 || json_equal(first, second);
    json_decref(first);
    json_decref(second);
    return same;
}

int serve_open(struct store *store, struct request *request, struct error *err)
{
    const struct catalog *catalog = catalog_of(store);
    const char *fingerprint = json_string_value(json_object_get(request->message, "fingerprint"));
    uint64_t total = 0;
    if (optional_total(request, &total, err) != 0)
        return -1;
    const char *rival = json_string_value(json_object_get(request->message, "other_writer"));
    if (rival != NULL)
        return error_set(err, ERROR_CONFLICT,
                         "cannot overwrite it while another client is connected: %s. Nothing has "
                         "changed. Close that client first",
                         rival);
    if (json_is_true(json_object_get(request->message, "overwrite")) && catalog->commit > 0)
        return overwrite(store, request, total, fingerprint, err);
    if (fingerprint != NULL && catalog->fingerprint != NULL &&
        !same_fingerprint(fingerprint, catalog->fingerprint))
        return error_set(err, ERROR_MISMATCH,
                         "it was written with the fingerprint %s, and this run has %s. Use another "
                         "file, or start afresh with overwrite=True",
                         catalog->fingerprint, fingerprint);
    if (total != TOTAL_UNKNOWN && check_total(catalog, total, true, err) != 0)
        return -1;
    struct records records = {0};
    if (fingerprint != NULL && catalog->fingerprint == NULL)
        records_add(&records, (struct record){RECORD_FINGERPRINT, .text = fingerprint});
    if (total != TOTAL_UNKNOWN && total != catalog_total(catalog))
        records_add(&records, (struct record){RECORD_TOTAL, .number = total});
    return request_change(store, request, &records, ORDINARY, err);
}

static int check_complete(const struct catalog *catalog, uint64_t total, struct error *err)
{
    const struct paged_ranges *complete = catalog_complete(catalog);
    struct ranges missing = paged_ranges_gaps(complete, (struct range){0, total});
    int result = missing.count == 0
                     ? 0
                     : error_set(err, ERROR_INCOMPLETE,
                                 "the run is not finished: %" PRIu64 " of %" PRIu64
                                 " chunks are complete. Missing: %s",
                                 paged_ranges_size(complete), total, ranges_text(&missing).text);
    vec_free(&missing);
    return result;
}

int serve_finish(struct store *store, struct request *request, struct error *err)
{
    uint64_t known = catalog_total(catalog_of(store));
    uint64_t total = 0;
    if (optional_total(request, &total, err) != 0)
        return -1;
    if (total == TOTAL_UNKNOWN && known == TOTAL_UNKNOWN)
        return error_set(err, ERROR_UNSUPPORTED,
                         "the number of chunks is unknown. Give it with finish(total=N)");
    total = total != TOTAL_UNKNOWN ? total : known;
    if (check_total(catalog_of(store), total, false, err) != 0 ||
        check_complete(catalog_of(store), total, err) != 0)
        return -1;
    if (total == known)
        return 0;
    return request_change_one(store, request, (struct record){RECORD_TOTAL, .number = total},
                              URGENT, err);
}
