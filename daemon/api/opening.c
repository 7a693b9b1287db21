/* Requests that open and finish a run. */
#include "daemon/api/handlers.h"

#include "base/log.h"
#include "daemon/api/advice.h"
#include "daemon/api/fingerprint.h"
#include "daemon/catalog/remedy.h"

#include <inttypes.h>

/* A run whose datasets all grow may be made longer; any other change of its total takes a resize.
 */
static int check_total(const struct catalog *catalog, const struct request *request, uint64_t total,
                       bool may_raise, struct error *err)
{
    uint64_t known = catalog_total(catalog);
    uint64_t end = catalog_chunk_end(catalog);
    may_raise = may_raise && catalog->run.first_fixed == NULL;
    if (known != TOTAL_UNKNOWN && total != known && !(may_raise && total > known)) {
        error_format(err, ERROR_MISMATCH,
                     "the run has %" PRIu64 " chunks, not %" PRIu64 ". Give that total or none",
                     known, total);
        if (total >= end)
            advice_add_resize(request, err, total, 0);
        return -1;
    }
    if (total < end)
        return error_set(err, ERROR_MISMATCH,
                         "the total cannot be %" PRIu64 ", since chunk %" PRIu64 " is stored",
                         total, end - 1);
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

int serve_open(struct store *store, struct request *request, struct error *err)
{
    const struct catalog *catalog = catalog_of(store);
    const char *fingerprint = json_string_value(json_object_get(request->message, "fingerprint"));
    uint64_t total = TOTAL_UNKNOWN;
    if (request_optional_number(request, "total", &total, err) != 0)
        return -1;
    bool readonly = json_is_true(json_object_get(request->message, "readonly"));
    bool overwrites = json_is_true(json_object_get(request->message, "overwrite"));
    if (readonly && overwrites)
        return error_set(err, ERROR_MISMATCH, "a readonly open cannot overwrite");
    const char *rival = json_string_value(json_object_get(request->message, "other_writer"));
    if (rival != NULL)
        return error_set(err, ERROR_CONFLICT,
                         "cannot overwrite it while another client is connected: %s. Nothing has "
                         "changed. Close that client first",
                         rival);
    if (overwrites && catalog->commit > 0)
        return overwrite(store, request, total, fingerprint, err);
    if (fingerprint != NULL && catalog->fingerprint != NULL &&
        fingerprint_check(catalog->fingerprint, fingerprint, err) != 0)
        return -1;
    if (total != TOTAL_UNKNOWN && check_total(catalog, request, total, !readonly, err) != 0)
        return -1;
    if (readonly)
        return 0;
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
    uint64_t total = TOTAL_UNKNOWN;
    if (request_optional_number(request, "total", &total, err) != 0)
        return -1;
    if (total == TOTAL_UNKNOWN && known == TOTAL_UNKNOWN) {
        error_format(err, ERROR_UNSUPPORTED, "the number of chunks is unknown");
        return remedy_set(err, REMEDY_GIVE_TOTAL);
    }
    total = total != TOTAL_UNKNOWN ? total : known;
    if (check_total(catalog_of(store), request, total, false, err) != 0 ||
        check_complete(catalog_of(store), total, err) != 0)
        return -1;
    if (total == known)
        return 0;
    return request_change_one(store, request, (struct record){RECORD_TOTAL, .number = total},
                              URGENT, err);
}
