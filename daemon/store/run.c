/* Requests on the run as a whole: opening and finishing it, and taking chunks back. */
#include "daemon/store/requests.h"

#include "base/log.h"
#include "daemon/catalog/record.h"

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
    vec_foreach (dataset, &catalog->datasets)
        may_raise = may_raise && (!dataset_has_chunks(*dataset) || (*dataset)->schema->grows);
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
    const struct catalog *catalog = store->catalog;
    json_t *operations =
        json_pack("[[ss] [s] [s{so ss? sI si sI}]]", "delete", "", "forget", "set", "total",
                  total != TOTAL_UNKNOWN ? number_json(total) : json_null(), "fingerprint",
                  fingerprint, "epoch", (json_int_t)catalog->epoch + 1, "foreign_end", 0,
                  "last_release", (json_int_t)catalog->commit + 1);
    if (commit_change(store, operations, true, err) != 0)
        return -1;
    log_line("%s: started afresh", store->path);
    request->private.awaited = catalog->commit; /* the new run can then reuse the old one's space */
    request->private.trims = TRIM_MOVES;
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
    const struct catalog *catalog = store->catalog;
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
    json_t *operations = json_array();
    if (fingerprint != NULL && catalog->fingerprint == NULL)
        json_array_append_new(operations, json_pack("[s{ss}]", "set", "fingerprint", fingerprint));
    if (total != TOTAL_UNKNOWN && total != catalog_total(catalog))
        json_array_append_new(operations, json_pack("[s{so}]", "set", "total", number_json(total)));
    return request_change(store, request, operations, false, err);
}

static int check_complete(const struct catalog *catalog, uint64_t total, struct error *err)
{
    struct ranges complete = catalog_complete_chunks(catalog);
    struct ranges missing = ranges_gaps(&complete, (struct range){0, total});
    char *text = ranges_text(&missing);
    int result = missing.count == 0 ? 0
                                    : error_set(err, ERROR_INCOMPLETE,
                                                "the run is not finished: %" PRIu64 " of %" PRIu64
                                                " chunks are complete. Missing: %s",
                                                ranges_size(&complete), total, text);
    free(text);
    vec_free(&missing);
    vec_free(&complete);
    return result;
}

int serve_finish(struct store *store, struct request *request, struct error *err)
{
    uint64_t known = catalog_total(store->catalog);
    uint64_t total = 0;
    if (optional_total(request, &total, err) != 0)
        return -1;
    if (total == TOTAL_UNKNOWN && known == TOTAL_UNKNOWN)
        return error_set(err, ERROR_UNSUPPORTED,
                         "the number of chunks is unknown. Give it with finish(total=N)");
    total = total != TOTAL_UNKNOWN ? total : known;
    if (check_total(store->catalog, total, false, err) != 0 ||
        check_complete(store->catalog, total, err) != 0)
        return -1;
    if (total == known)
        return 0;
    return request_change(store, request,
                          json_pack("[[s{so}]]", "set", "total", number_json(total)), true, err);
}

/* Makes a change, and replies with the chunks that it made missing, or else those it brought back.
 */
static int change_chunks(struct store *store, struct request *request, json_t *operation,
                         bool restores, struct error *err)
{
    struct ranges before = catalog_started_chunks(store->catalog);
    int result = request_change(store, request, json_pack("[o]", operation), true, err);
    struct ranges after = catalog_started_chunks(store->catalog);
    struct ranges *changed = restores ? &after : &before;
    ranges_remove_all(changed, restores ? &before : &after);
    json_object_set_new(request->reply, restores ? "restored" : "dropped", ranges_to_json(changed));
    vec_free(&before);
    vec_free(&after);
    return result;
}

static bool changed_after(const struct dataset *dataset, const struct slot *slot, uint64_t commit)
{
    struct range numbers = schema_tiles(dataset->schema, slot_rows(slot));
    const struct tile *tile;
    table_foreach (tile, number, &dataset->tiles, numbers.start, numbers.stop)
        if (tile->changed > commit)
            return true;
    return false;
}

/* Drops those of `chunks` that the request's dataset still has as they were at its commit. */
static int drop_damaged(struct store *store, struct request *request, const struct ranges *chunks,
                        struct error *err)
{
    struct dataset *dataset = NULL;
    uint64_t commit = 0;
    if (request_number(request, "unchanged_since", &commit, err) != 0 ||
        request_dataset(store, request, &dataset, err) != 0)
        return -1;
    struct ranges unchanged = {0};
    vec_foreach (range, chunks) {
        const struct slot *slot;
        table_foreach (slot, chunk, &dataset->slots, range->start, range->stop)
            if (slot->shelf == 0 && slot->rows > 0 && !changed_after(dataset, slot, commit))
                ranges_add(&unchanged, (struct range){chunk, chunk + 1});
    }
    json_t *operations = json_array();
    record_drop_damaged(operations, store->catalog, dataset, &unchanged);
    json_object_set_new(request->reply, "dropped", ranges_to_json(&unchanged));
    vec_free(&unchanged);
    return request_change(store, request, operations, true, err);
}

int serve_drop(struct store *store, struct request *request, struct error *err)
{
    struct ranges chunks = {0};
    uint64_t total = catalog_total(store->catalog);
    int result = 0;
    if (!ranges_from_json(json_object_get(request->message, "chunks"), &chunks))
        result = error_set(err, ERROR_MISMATCH, "\"chunks\" must be a list of [first, last]");
    else if (chunks.count > 0 && ranges_end(&chunks) > total)
        result = error_set(err, ERROR_MISMATCH,
                           "chunk %" PRIu64 " is out of range, since the run has %" PRIu64,
                           ranges_end(&chunks) - 1, total);
    else if (json_object_get(request->message, "unchanged_since") != NULL)
        result = drop_damaged(store, request, &chunks, err);
    else
        result = change_chunks(store, request, json_pack("[sno]", "drop", ranges_to_json(&chunks)),
                               false, err);
    vec_free(&chunks);
    if (result == 0 && space_report(store->space).full)
        request->private.awaited = store->catalog->commit; /* the next put may need the space */
    return result;
}

int serve_rollback(struct store *store, struct request *request, struct error *err)
{
    uint64_t first = 0;
    if (request_number(request, "from", &first, err) != 0)
        return -1;
    if (first > catalog_total(store->catalog))
        return error_set(err, ERROR_MISMATCH,
                         "chunk %" PRIu64 " is out of range, since the run has %" PRIu64, first,
                         catalog_total(store->catalog));
    if (change_chunks(store, request, json_pack("[so]", "rollback", number_json(first)), false,
                      err) != 0)
        return -1;
    log_line("%s: rolled back to chunk %" PRIu64, store->path, first);
    return 0;
}

int serve_undo(struct store *store, struct request *request, struct error *err)
{
    if (store->catalog->shelves == 0)
        return error_set(
            err, ERROR_REFUSED,
            "there is nothing to undo: no `resume --from` has dropped chunks since the "
            "last `trim`");
    return change_chunks(store, request, json_pack("[s]", "undo"), true, err);
}

int serve_trim(struct store *store, struct request *request, struct error *err)
{
    if (store->catalog->shelves == 0)
        return commit_begin_writing(store, err);
    return request_change(store, request, json_pack("[[s]]", "forget"), true, err);
}

int reply_trim(struct store *store, struct request *request, struct error *err)
{
    /* I5: a repeat succeeds as the first did, even if the store cannot be written now. */
    json_object_set_new(request->reply, "freed", number_json(0));
    if (commit_begin_writing(store, err) == 0)
        request->private.trims = TRIM_MOVES;
    else if (store_failure(store) != NULL)
        return -1;
    error_clear(err);
    return 0;
}
