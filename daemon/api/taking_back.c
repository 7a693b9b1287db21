/* Requests that take chunks back, restore them, or give up their space. */
#include "daemon/api/handlers.h"

#include "base/log.h"

#include <inttypes.h>

/* Makes a change, and replies with the chunks that it takes. It takes over both. */
static int take_chunks(struct store *store, struct request *request, struct records *records,
                       struct ranges dropped, struct error *err)
{
    request_reply_list(request, "dropped", dropped);
    return request_change(store, request, records, URGENT, err);
}

static int drop(struct store *store, struct request *request, const struct ranges *chunks,
                struct error *err)
{
    struct ranges started = {0};
    vec_foreach (run, chunks) {
        struct ranges within = paged_ranges_within(catalog_started(catalog_of(store)), *run);
        ranges_add_all(&started, &within);
        vec_free(&within);
    }
    struct records records = {0};
    records_add(&records, (struct record){RECORD_DROP, ALL_DATASETS, .ranges = *chunks});
    return take_chunks(store, request, &records, started, err);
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
    struct records records = {0};
    records_add_drop_of_damaged(&records, catalog_of(store), dataset, &unchanged);
    json_object_set_new(request->reply, "dropped", ranges_to_json(&unchanged));
    vec_free(&unchanged);
    return request_change(store, request, &records, URGENT, err);
}

int serve_drop(struct store *store, struct request *request, struct error *err)
{
    struct ranges chunks = {0};
    uint64_t total = catalog_total(catalog_of(store));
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
        result = drop(store, request, &chunks, err);
    vec_free(&chunks);
    if (result == 0 && room_report(room_of(store)).full) /* the next put may need the space */
        request_await_publish(store, request, TRIM_NONE);
    return result;
}

/* Adds the records of a rollback of some datasets alone, and returns the chunks that it takes. */
static struct ranges plan_rollback_of(const struct catalog *catalog, const struct datasets *named,
                                      uint64_t first, struct records *records)
{
    struct ranges dropped = {0};
    uint64_t end = 0;
    vec_foreach (dataset, named) {
        struct ranges own =
            paged_ranges_within(&(*dataset)->chunks, (struct range){first, UINT64_MAX});
        ranges_add_all(&dropped, &own);
        vec_free(&own);
        end = MAX(end, catalog_chunk_end_of(*dataset));
    }
    if (end <= first) {
        records_add(records, (struct record){RECORD_EPOCH, .number = catalog->epoch + 1});
        return dropped;
    }
    /* The chunks become incomplete, which must not lay the other datasets open to a put. */
    records_add_protection(records, catalog);
    struct range shelf = {catalog->shelves + 1, catalog->shelves + 2};
    vec_foreach (dataset, named)
        records_add(records,
                    (struct record){RECORD_SCOPE, (*dataset)->id, .ranges = {&shelf, 1, 1}});
    records_add(records, (struct record){RECORD_ROLLBACK, .number = first});
    return dropped;
}

int serve_rollback(struct store *store, struct request *request, struct error *err)
{
    const struct catalog *catalog = catalog_of(store);
    uint64_t first = 0;
    if (request_number(request, "from", &first, err) != 0)
        return -1;
    if (first > catalog_total(catalog))
        return error_set(err, ERROR_MISMATCH,
                         "chunk %" PRIu64 " is out of range, since the run has %" PRIu64, first,
                         catalog_total(catalog));
    struct datasets named = {0};
    if (request_named(store, request, &named, err) != 0)
        return -1;
    bool is_partial = named.count > 0;
    struct records records = {0};
    struct ranges dropped = {0};
    if (is_partial) {
        dropped = plan_rollback_of(catalog, &named, first, &records);
    } else {
        dropped = paged_ranges_within(catalog_started(catalog), (struct range){first, UINT64_MAX});
        records_add(&records, (struct record){RECORD_ROLLBACK, .number = first});
    }
    vec_free(&named);
    if (take_chunks(store, request, &records, dropped, err) != 0)
        return -1;
    log_line("%s: rolled back to chunk %" PRIu64 "%s", store_path(store), first,
             is_partial ? " in some datasets" : "");
    return 0;
}

int serve_undo(struct store *store, struct request *request, struct error *err)
{
    if (catalog_of(store)->shelves == 0)
        return error_set(
            err, ERROR_REFUSED,
            "there is nothing to undo: no `resume --from` has dropped chunks since the "
            "last `trim`");
    struct ranges restored = {0};
    struct ranges misfits = {0};
    catalog_plan_undo(catalog_of(store), &restored, &misfits);
    request_reply_list(request, "restored", restored);
    int result = 0;
    if (misfits.count > 0 && !json_is_true(json_object_get(request->message, "drop_misfits")))
        result = error_set(
            err, ERROR_REFUSED,
            "the run has another length now, so these chunks no longer fit and would be "
            "lost: %s. Nothing was changed. To bring them back, first give the run its "
            "former length with `h5writerctl resize FILE`. To give them up and bring back "
            "the others, add --drop-misfits",
            ranges_text(&misfits).text);
    else
        result =
            request_change_one(store, request, (struct record){.kind = RECORD_UNDO}, URGENT, err);
    vec_free(&misfits);
    return result;
}

int serve_trim(struct store *store, struct request *request, struct error *err)
{
    if (catalog_of(store)->shelves == 0)
        return committer_begin_writing(store_committer(store), err);
    return request_change_one(store, request, (struct record){.kind = RECORD_FORGET}, URGENT, err);
}

int reply_trim(struct store *store, struct request *request, struct error *err)
{
    /* I5: a repeat succeeds as the first did, even if the store cannot be written now. */
    json_object_set_new(request->reply, "freed", number_json(0));
    if (committer_begin_writing(store_committer(store), err) == 0) {
        if (json_is_true(json_object_get(request->message, "no_readers")))
            room_vouch_for_no_readers(room_of(store));
        request_await_publish(store, request, TRIM_MOVE_HEADER);
    } else if (store_failure(store) != NULL) {
        return -1;
    }
    error_clear(err);
    return 0;
}
