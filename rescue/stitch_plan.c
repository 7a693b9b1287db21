#include "rescue/stitch_plan.h"

#include "base/endian.h"
#include "base/map.h"
#include "base/text.h"

#include <inttypes.h>

/* The spans of a ragged dataset are rewritten, and lie in the stitched file itself. */
#define SPANS_SIZE_LIMIT GIB

static int merge_runs(struct stitch_plan *plan, struct error *err)
{
    struct snapshot *snapshot = plan->snapshot;
    for (const struct shard *shard = plan->shards; shard < plan->shards + plan->count; shard++) {
        const char *fingerprint = shard->catalog->fingerprint;
        uint64_t total = catalog_total(shard->catalog);
        if (snapshot->fingerprint == NULL && fingerprint != NULL)
            snapshot->fingerprint = memory_string(fingerprint);
        if (fingerprint != NULL && strcmp(fingerprint, snapshot->fingerprint) != 0)
            return error_set(err, ERROR_MISMATCH,
                             "%s is of another run: its fingerprint is %s, not %s", shard->path,
                             fingerprint, snapshot->fingerprint);
        if (snapshot->total == TOTAL_UNKNOWN)
            snapshot->total = total;
        if (total != TOTAL_UNKNOWN && total != snapshot->total)
            return error_set(err, ERROR_MISMATCH,
                             "%s has a total of %" PRIu64 " chunks, not %" PRIu64
                             ". Each shard must declare the whole run",
                             shard->path, total, snapshot->total);
    }
    return 0;
}

static void notice_difference(struct stitch_plan *plan, const struct shard *shard, const char *path,
                              const char *attribute)
{
    text_list_add(plan->notices, "/%s%s%s differs in %s; the first shard's is kept.", path,
                  *attribute != '\0' ? ": attribute " : "", attribute, shard->path);
}

static void merge_attrs(struct stitch_plan *plan, const struct shard *shard, const char *path,
                        json_t *into)
{
    const char *name;
    json_t *value;
    json_object_foreach (catalog_attrs(shard->catalog, path), name, value) {
        if (json_object_get(into, name) == NULL)
            json_object_set(into, name, value);
        else if (!json_equal(json_object_get(into, name), value))
            notice_difference(plan, shard, path, name);
    }
}

static void merge_groups(struct stitch_plan *plan)
{
    json_t *groups = plan->snapshot->groups;
    for (const struct shard *shard = plan->shards; shard < plan->shards + plan->count; shard++) {
        for (void *at = json_object_iter(shard->catalog->groups); at != NULL;
             at = json_object_iter_next(shard->catalog->groups, at)) {
            const char *path = json_object_iter_key(at);
            if (json_object_get(groups, path) == NULL)
                json_object_set_new(groups, path, json_object());
            merge_attrs(plan, shard, path, json_object_get(groups, path));
        }
    }
}

/* What differs, or NULL. Tiles and filters may. */
static const char *difference(const struct schema *a, const struct schema *b)
{
    if (a->layout != b->layout || a->spans != b->spans)
        return "layout";
    if (a->layout == LAYOUT_WHOLE)
        return NULL;
    if (!json_equal(a->type, b->type))
        return "dtype";
    if (a->chunk_rows != b->chunk_rows)
        return "number of rows in a chunk";
    return json_equal(json_object_get(a->json, "shape"), json_object_get(b->json, "shape"))
               ? NULL
               : "shape";
}

static int refuse_overlap(const struct stitch_plan *plan, const struct shard *shard,
                          const struct dataset *dataset, struct error *err)
{
    for (const struct shard *other = plan->shards; other < shard; other++) {
        const struct dataset *rival = catalog_find(other->catalog, dataset->schema->name);
        if (rival == NULL)
            continue;
        struct ranges ours = paged_ranges_copy(&dataset->chunks);
        struct ranges theirs = paged_ranges_copy(&rival->chunks);
        struct ranges both = ranges_intersect(&ours, &theirs);
        vec_free(&theirs);
        vec_free(&ours);
        if (both.count == 0)
            continue;
        error_format(err, ERROR_CONFLICT,
                     "%s and %s overlap: both hold chunks %s of /%s. Drop them from one of the two",
                     other->path, shard->path, ranges_text(&both).text, dataset->schema->name);
        vec_free(&both);
        return -1;
    }
    return 0;
}

/* Adds a shard's share to the dataset at `position`, whose `missing` holds its chunks for now. */
static int merge_share(struct stitch_plan *plan, size_t position, const struct shard *shard,
                       const struct dataset *dataset, struct error *err)
{
    struct snapshot_dataset *merged = &plan->snapshot->datasets.items[position];
    const struct schema *schema = dataset->schema;
    const char *what = difference(merged->schema, schema);
    if (what != NULL)
        return error_set(err, ERROR_MISMATCH, "/%s has another %s in %s than in the shards before",
                         schema->name, what, shard->path);
    merge_attrs(plan, shard, schema->name, merged->attrs);
    if (!dataset_has_chunks(dataset) && merged->schema != schema) {
        if (schema->value != NULL && !json_equal(schema->value, merged->schema->value))
            notice_difference(plan, shard, schema->name, "");
        return 0;
    }
    if (refuse_overlap(plan, shard, dataset, err) != 0)
        return -1;
    uint64_t length = catalog_length(dataset, catalog_total(shard->catalog));
    uint64_t shift = schema->layout == LAYOUT_RAGGED ? merged->length : 0;
    merged->length = MAX(merged->length, shift + length);
    struct ranges chunks = paged_ranges_copy(&dataset->chunks);
    ranges_add_all(&merged->missing, &chunks);
    vec_free(&chunks);
    struct ranges rows = paged_ranges_copy(&dataset->live_rows);
    vec_push(&plan->shares, (struct h5_share){position, shard->link, length,
                                              memory_copy(&rows, sizeof rows), shift});
    return 0;
}

static int merge_dataset(struct stitch_plan *plan, const struct shard *first,
                         const struct dataset *dataset, struct error *err)
{
    size_t position = plan->snapshot->datasets.count;
    vec_push(&plan->snapshot->datasets, (struct snapshot_dataset){
                                            .schema = schema_retain(dataset->schema),
                                            .attrs = json_object(),
                                        });
    for (const struct shard *shard = first; shard < plan->shards + plan->count; shard++) {
        const struct dataset *share = catalog_find(shard->catalog, dataset->schema->name);
        if (share != NULL && merge_share(plan, position, shard, share, err) != 0)
            return -1;
    }
    const struct snapshot_dataset *merged = &plan->snapshot->datasets.items[position];
    for (const struct shard *shard = first; shard < plan->shards + plan->count; shard++) {
        const struct dataset *share = catalog_find(shard->catalog, dataset->schema->name);
        if (share == NULL || share->schema->layout != LAYOUT_ROWS)
            continue;
        uint64_t end = paged_ranges_end(&share->live_rows);
        if (end % share->schema->chunk_rows != 0 && end < merged->length)
            return error_set(err, ERROR_MISMATCH,
                             "/%s ends with a short chunk in %s, but goes on in another shard",
                             dataset->schema->name, shard->path);
    }
    return 0;
}

static int merge_datasets(struct stitch_plan *plan, struct error *err)
{
    struct map seen = {0};
    int result = 0;
    for (const struct shard *shard = plan->shards; shard < plan->shards + plan->count; shard++) {
        vec_foreach (dataset, &shard->catalog->datasets) {
            const char *name = (*dataset)->schema->name;
            if (result == 0 && map_get(&seen, name, strlen(name)) == NULL) {
                map_add(&seen, name, strlen(name), *dataset);
                result = merge_dataset(plan, shard, *dataset, err);
            }
        }
    }
    map_clear(&seen);
    return result;
}

/* Turns each dataset's chunks into what it lacks. */
static int find_gaps(struct stitch_plan *plan, struct error *err)
{
    struct snapshot *snapshot = plan->snapshot;
    struct range known = {0, snapshot->total != TOTAL_UNKNOWN ? snapshot->total : 0};
    bool any = false;
    vec_foreach (dataset, &snapshot->datasets) {
        if (dataset->schema->layout != LAYOUT_WHOLE)
            known.stop = MAX(known.stop, ranges_end(&dataset->missing));
    }
    if (known.stop > snapshot->total)
        return error_set(err, ERROR_MISMATCH, "a shard has chunks beyond the total of %" PRIu64,
                         snapshot->total);
    vec_foreach (dataset, &snapshot->datasets) {
        struct ranges held = dataset->missing;
        bool whole = dataset->schema->layout == LAYOUT_WHOLE;
        dataset->missing =
            ranges_gaps(&held, whole ? (struct range){0, dataset->schema->value == NULL} : known);
        vec_free(&held);
        if (!whole)
            ranges_add_all(&snapshot->missing, &dataset->missing);
        if (dataset->schema->spans)
            dataset->length = known.stop;
        any |= !whole;
    }
    if (!any)
        ranges_add(&snapshot->missing, known);
    plan->committed = known.stop - ranges_size(&snapshot->missing);
    snapshot->complete = snapshot->total != TOTAL_UNKNOWN && snapshot->missing.count == 0;
    return 0;
}

/* The rows of a ragged dataset appear shard after shard. */
static void write_spans(const struct stitch_plan *plan, const char *ragged_name, uint8_t *spans,
                        uint64_t count)
{
    uint64_t shift = 0;
    for (const struct shard *shard = plan->shards; shard < plan->shards + plan->count; shard++) {
        const struct dataset *ragged = catalog_find(shard->catalog, ragged_name);
        if (ragged == NULL)
            continue;
        const struct slot *slot;
        table_foreach (slot, chunk, &ragged->slots, 0, count) {
            store64(spans + 16 * chunk, shift + slot->start);
            store64(spans + 16 * chunk + 8, shift + slot->start + slot->rows);
        }
        shift += catalog_length(ragged, TOTAL_UNKNOWN);
    }
}

static int replace_spans(const struct stitch_plan *plan, struct snapshot_dataset *dataset,
                         struct error *err)
{
    const char *name = dataset->schema->name;
    if (dataset->length > SPANS_SIZE_LIMIT / 16)
        return error_set(err, ERROR_LIMIT, "/%s is over the limit of 1 GiB", name);
    size_t size = 16 * dataset->length;
    uint8_t *spans = memset(memory_zeroed(size + 1), 0xff, size);
    char *ragged_name = text_format("%.*s", (int)(strlen(name) - strlen("_spans")), name);
    write_spans(plan, ragged_name, spans, dataset->length);
    json_t *description =
        json_pack("{ss s{ss s[oi] so}}", "name", name, "value", "type", "<i8", "shape",
                  number_json(dataset->length), 2, "data", text_base64_json(spans, size));
    schema_release(dataset->schema);
    dataset->schema = NULL;
    int result = schema_parse(description, &dataset->schema, err);
    json_decref(description);
    free(ragged_name);
    free(spans);
    return result;
}

int stitch_plan_make(struct stitch_plan *plan, struct error *err)
{
    plan->notices = json_array();
    plan->shares.files = plan->count;
    plan->snapshot = memory_zeroed(sizeof *plan->snapshot);
    plan->snapshot->total = TOTAL_UNKNOWN;
    plan->snapshot->groups = json_object();
    merge_groups(plan);
    if (merge_runs(plan, err) != 0 || merge_datasets(plan, err) != 0 || find_gaps(plan, err) != 0)
        return -1;
    vec_foreach (dataset, &plan->snapshot->datasets) {
        if (dataset->schema->spans && replace_spans(plan, dataset, err) != 0)
            return -1;
    }
    return 0;
}

void stitch_plan_clear(struct stitch_plan *plan)
{
    snapshot_free(plan->snapshot);
    vec_foreach (share, &plan->shares) {
        free(share->rows->items);
        free((void *)share->rows);
    }
    vec_free(&plan->shares);
    json_decref(plan->notices);
}
