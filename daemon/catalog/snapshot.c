#include "daemon/catalog/snapshot.h"

static bool needs_copy(const struct catalog *catalog, const struct dataset *dataset,
                       const struct tile *tile, struct range visible)
{
    const struct schema *schema = dataset->schema;
    /* The last tile of a dataset that was contiguous overhangs it. Only a remnant can be there once
     * the dataset has become longer. */
    bool may_overhang = dataset->remnant_rows.count > 0 && schema_plain_mask(schema) == 0 &&
                        schema->tile_size <= SHARED_TILE_SIZE_LIMIT;
    if (!schema->shared && !may_overhang)
        return false;
    if ((tile->flags & TILE_TIDY) != 0)
        return catalog->shelves > 0 && dataset_shelves_any(dataset, visible);
    return !paged_ranges_cover(&dataset->live_rows, visible);
}

static struct snapshot_dataset take_dataset(struct snapshot *snapshot,
                                            const struct catalog *catalog,
                                            const struct dataset *dataset, struct range known)
{
    const struct schema *schema = dataset->schema;
    struct snapshot_dataset copy = {.schema = schema_retain(dataset->schema),
                                    .attrs = json_copy(dataset->attrs),
                                    .length = catalog_length(dataset, snapshot->total),
                                    .live_rows = paged_ranges_clone(&dataset->live_rows)};
    if (dataset_has_chunks(dataset))
        copy.missing = paged_ranges_gaps(&dataset->chunks, known);
    else if (schema->value == NULL)
        copy.missing = paged_ranges_gaps(&dataset->chunks, (struct range){0, 1});
    const struct tile *tile;
    table_foreach (tile, number, &dataset->tiles, 0, UINT64_MAX) {
        snapshot->data_end = MAX(snapshot->data_end, tile_blocks(tile).stop);
        struct range visible =
            range_overlap(schema_tile_rows(schema, number), (struct range){0, copy.length});
        if (paged_ranges_touch(&dataset->live_rows, visible))
            vec_push(&copy.tiles,
                     (struct snapshot_tile){tile->address, (uint32_t)number, tile->size, tile->mask,
                                            needs_copy(catalog, dataset, tile, visible)});
    }
    return copy;
}

struct snapshot *snapshot_take(const struct catalog *catalog)
{
    struct snapshot *snapshot = memory_zeroed(sizeof *snapshot);
    snapshot->store_id = catalog->store_id;
    snapshot->commit = catalog->commit;
    snapshot->total = catalog_total(catalog);
    snapshot->missing = catalog_missing_chunks(catalog);
    snapshot->complete = snapshot->total != TOTAL_UNKNOWN && snapshot->missing.count == 0;
    snapshot->fingerprint =
        catalog->fingerprint != NULL ? memory_string(catalog->fingerprint) : NULL;
    snapshot->data_end = catalog->foreign_end;
    snapshot->groups = json_object();
    const char *path;
    json_t *attrs;
    json_object_foreach (catalog->groups, path, attrs)
        json_object_set_new(snapshot->groups, path, json_copy(attrs));
    struct range known = catalog_known_chunks(catalog);
    vec_foreach (dataset, &catalog->datasets)
        vec_push(&snapshot->datasets, take_dataset(snapshot, catalog, *dataset, known));
    return snapshot;
}

void snapshot_free(struct snapshot *snapshot)
{
    if (snapshot == NULL)
        return;
    vec_foreach (dataset, &snapshot->datasets) {
        schema_release(dataset->schema);
        json_decref(dataset->attrs);
        vec_free(&dataset->missing);
        paged_ranges_free(&dataset->live_rows);
        vec_free(&dataset->tiles);
    }
    vec_free(&snapshot->datasets);
    vec_free(&snapshot->missing);
    json_decref(snapshot->groups);
    free(snapshot->fingerprint);
    free(snapshot);
}
