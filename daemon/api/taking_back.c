/* Requests that take chunks back, restore them, or give up their space. */
#include "daemon/api/handlers.h"

#include "base/log.h"

#include <inttypes.h>

/* Makes a change, and replies with the chunks that it has brought back or made missing. */
static int change_chunks(struct store *store, struct request *request, struct record record,
                         struct error *err)
{
    struct range affected = {0, UINT64_MAX};
    if (record.kind == RECORD_DROP && record.ranges.count > 0)
        affected = (struct range){record.ranges.items[0].start, ranges_end(&record.ranges)};
    struct ranges before = paged_ranges_within(catalog_started(catalog_of(store)), affected);
    int result = request_change_one(store, request, record, URGENT, err);
    struct ranges after = paged_ranges_within(catalog_started(catalog_of(store)), affected);
    if (record.kind == RECORD_UNDO)
        request_reply_list(request, "restored", ranges_without(&after, &before));
    else
        request_reply_list(request, "dropped", ranges_without(&before, &after));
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
        result = change_chunks(store, request,
                               (struct record){RECORD_DROP, ALL_DATASETS, .ranges = chunks}, err);
    vec_free(&chunks);
    if (result == 0 && room_report(room_of(store)).full) /* the next put may need the space */
        request_await_publish(store, request, TRIM_NONE);
    return result;
}

int serve_rollback(struct store *store, struct request *request, struct error *err)
{
    uint64_t first = 0;
    if (request_number(request, "from", &first, err) != 0)
        return -1;
    if (first > catalog_total(catalog_of(store)))
        return error_set(err, ERROR_MISMATCH,
                         "chunk %" PRIu64 " is out of range, since the run has %" PRIu64, first,
                         catalog_total(catalog_of(store)));
    if (change_chunks(store, request, (struct record){RECORD_ROLLBACK, .number = first}, err) != 0)
        return -1;
    log_line("%s: rolled back to chunk %" PRIu64, store_path(store), first);
    return 0;
}

int serve_undo(struct store *store, struct request *request, struct error *err)
{
    if (catalog_of(store)->shelves == 0)
        return error_set(
            err, ERROR_REFUSED,
            "there is nothing to undo: no `resume --from` has dropped chunks since the "
            "last `trim`");
    return change_chunks(store, request, (struct record){.kind = RECORD_UNDO}, err);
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
