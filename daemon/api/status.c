/* Requests that only report. */
#include "daemon/api/handlers.h"

#include "base/text.h"
#include "daemon/api/advice.h"
#include "daemon/api/notes.h"
#include "daemon/api/reductions.h"

json_t *status_total(uint64_t total)
{
    return total != TOTAL_UNKNOWN ? number_json(total) : json_null();
}

static struct io_disk disk_of(struct store *store)
{
    return file_disk(committer_resources(store_committer(store))->data);
}

int reply_hello(struct store *store, struct request *request, struct error *err)
{
    (void)err;
    return json_object_update_new(
        request->reply,
        json_pack("{so so sb}", "epoch", number_json(catalog_of(store)->epoch), "notices",
                  notes_notices(store_context(store)), "shared_disk", disk_of(store).shared));
}

json_t *status_shape(const struct dataset *dataset, uint64_t total)
{
    const struct schema *schema = dataset->schema;
    json_t *shape = json_array();
    for (unsigned axis = 0; axis < schema->rank; axis++)
        json_array_append_new(
            shape, number_json(axis == 0 ? catalog_length(dataset, total) : schema->shape[axis]));
    return shape;
}

static uint64_t decoded_size(const json_t *base64)
{
    size_t digits = json_is_string(base64) ? strcspn(json_string_value(base64), "=") : 0;
    return digits * 3 / 4;
}

/* In its tiles, or else in the header. */
static uint64_t dataset_bytes(const struct dataset *dataset)
{
    const json_t *value = dataset->schema->value;
    const json_t *items = json_object_get(value, "items");
    uint64_t bytes = dataset->stored_bytes + decoded_size(json_object_get(value, "data"));
    for (size_t i = 0; i < json_array_size(items); i++)
        bytes += decoded_size(json_array_get(items, i));
    return bytes;
}

static json_t *dataset_status(const struct dataset *dataset, uint64_t total)
{
    char *dtype = type_name(dataset->schema->type);
    json_t *status = json_pack("{so so ss so so so}", "id", number_json(dataset->id), "shape",
                               status_shape(dataset, total), "dtype", dtype, "rows",
                               json_deep_copy(json_object_get(dataset->schema->json, "rows")),
                               "committed", number_json(paged_ranges_size(&dataset->chunks)),
                               "bytes", number_json(dataset_bytes(dataset)));
    free(dtype);
    return status;
}

static void add_progress(const struct catalog *catalog, struct request *request)
{
    uint64_t total = catalog_total(catalog);
    const struct paged_ranges *complete = catalog_complete(catalog);
    struct range known = catalog_known_chunks(catalog);
    struct range first = paged_ranges_next(complete, 0);
    bool finished = total != TOTAL_UNKNOWN && paged_ranges_cover(complete, known);
    json_object_update_new(
        request->reply,
        json_pack("{so so so sb}", "total", status_total(total), "committed",
                  number_json(paged_ranges_size(complete)), "next",
                  finished ? json_null() : number_json(first.start == 0 ? first.stop : 0),
                  "complete", finished));
    if (!request_is_brief(request))
        request_reply_list(request, "missing", paged_ranges_gaps(complete, known));
}

static void add_datasets(const struct catalog *catalog, struct request *request)
{
    uint64_t total = catalog_total(catalog);
    uint64_t bytes = 0;
    json_t *datasets = request_is_brief(request) ? NULL : json_object();
    vec_foreach (at, &catalog->datasets) {
        if (datasets != NULL)
            json_object_set_new(datasets, (*at)->schema->name, dataset_status(*at, total));
        bytes += dataset_bytes(*at);
    }
    json_object_update_new(
        request->reply, json_pack("{so* so}", "datasets", datasets, "bytes", number_json(bytes)));
}

static json_t *backlog(struct store *store)
{
    struct space_report space = room_reclaim(room_of(store)).space;
    uint64_t shown = publisher_report(store_publisher(store))->live.commit;
    return json_pack("{so so}", "unpublished", number_json(catalog_of(store)->commit - shown),
                     "dead_bytes", number_json(space.dying + space.dead));
}

static void explain_dead_space(struct store *store, const struct room_report *report,
                               json_t *notices)
{
    bool shared = disk_of(store).shared;
    if (publisher_is_pinned(store_publisher(store), report))
        text_list_add(notices,
                      "%s: since old headers cannot be reused, the file shows new chunks only "
                      "every %.0f s, or at a flush",
                      store_path(store), publisher_pinned_seconds(store_publisher(store)));
    if (report->space.dead > 0 && (!shared || report->space.dead > report->space.used / 10))
        text_list_add(
            notices,
            "%s: %s of dead space cannot be reused, because readers cannot be detected. "
            "%sWhen no program has the file open, `h5writerctl trim FILE --no-readers` frees it%s",
            store_path(store), text_size(report->space.dead).text,
            shared ? "" : "That needs file leases, and the file must be this user's. ",
            catalog_of(store)->shelves > 0 ? ", but also gives up what `undo` could restore" : "");
}

/* Adds a line to `notices` for whatever holds publishes or the reuse of space back. */
static void explain_backlog(struct store *store, json_t *notices)
{
    struct room_report report = room_reclaim(room_of(store));
    struct error setback = {0};
    if (publisher_check(store_publisher(store), &setback) != 0) {
        advice_add(&setback, store_path(store), NULL);
        text_list_add(notices, "%s", setback.message);
    } else if (report.readers_undetectable) {
        explain_dead_space(store, &report, notices);
    } else if (publisher_is_pinned(store_publisher(store), &report)) {
        text_list_add(notices,
                      "%s: a reader that keeps the file open pins %s of old headers, so the "
                      "file shows new chunks only every %.0f s. Close it to catch up",
                      store_path(store),
                      text_size(publisher_pinned_size(store_publisher(store), &report)).text,
                      publisher_pinned_seconds(store_publisher(store)));
    }
    error_clear(&setback);
}

int reply_status(struct store *store, struct request *request, struct error *err)
{
    (void)err;
    const struct catalog *catalog = catalog_of(store);
    json_t *notices = notes_notices(store_context(store));
    explain_backlog(store, notices);
    json_t *fingerprint = catalog->fingerprint != NULL
                              ? json_loads(catalog->fingerprint, JSON_DECODE_ANY, NULL)
                              : NULL;
    if (fingerprint == NULL && catalog->fingerprint != NULL) /* such as an integer past 64 bits */
        fingerprint = json_string(catalog->fingerprint);
    json_object_set_new(request->reply, "store", text_json(store_path(store)));
    add_progress(catalog, request);
    json_object_update_new(request->reply, backlog(store));
    struct io_disk disk = disk_of(store);
    reductions_of_store(&disk, request->reply);
    add_datasets(catalog, request);
    return json_object_update_new(request->reply,
                                  json_pack("{so so so? so}", "epoch", number_json(catalog->epoch),
                                            "undo", number_json(catalog->shelves), "fingerprint",
                                            fingerprint, "notices", notices));
}

/* Of its committed chunks, before compression. */
static uint64_t plain_bytes(const struct dataset *dataset)
{
    const struct schema *schema = dataset->schema;
    if (schema->value != NULL)
        return dataset_bytes(dataset);
    uint64_t bytes = paged_ranges_size(&dataset->live_rows) * schema->element_size;
    for (unsigned axis = 1; axis < schema->rank; axis++)
        bytes *= schema->shape[axis];
    return bytes;
}

int reply_stats(struct store *store, struct request *request, struct error *err)
{
    (void)err;
    json_t *datasets = json_object();
    vec_foreach (at, &catalog_of(store)->datasets) {
        const struct dataset *dataset = *at;
        json_object_set_new(datasets, dataset->schema->name,
                            json_pack("{so so so sf so so so}", "bytes",
                                      number_json(dataset->counted.bytes), "commits",
                                      number_json(dataset->counted.commits), "rejections",
                                      number_json(dataset->counted.rejections), "commit_seconds",
                                      dataset->counted.commit_seconds, "stored_bytes",
                                      number_json(dataset->stored_bytes), "plain_bytes",
                                      number_json(plain_bytes(dataset)), "chunks",
                                      number_json(paged_ranges_size(&dataset->chunks))));
    }
    const struct committer_counts *counts = committer_counts(store_committer(store));
    json_t *whole = json_pack("{so so so so}", "bytes", number_json(counts->bytes), "groups",
                              number_json(counts->groups), "publishes",
                              number_json(publisher_report(store_publisher(store))->publishes),
                              "sync_seconds", histogram_json(&counts->sync_seconds));
    json_object_update_new(whole, notes_counts(store_context(store)));
    json_object_update_new(whole, backlog(store));
    return json_object_update_new(request->reply,
                                  json_pack("{so so}", "store", whole, "datasets", datasets));
}
