#include "daemon/store/older.h"

/* A slot without a digest may have got its first one. If it was replaced, the file lacks the new
 * bytes, and a drop says so. */
static bool keeps_chunks(const struct dataset *then, const struct dataset *now)
{
    const struct slot *old;
    table_foreach (old, chunk, &then->slots, 0, UINT64_MAX) {
        if (old->shelf != 0)
            continue;
        const struct slot *slot = table_get(&now->slots, chunk);
        if (slot == NULL || slot->shelf != 0 ||
            ((old->flags & SLOT_UNCHECKED) == 0 && slot->digest != old->digest))
            return false;
    }
    return true;
}

/* The parts of an unfinished chunk do not count: they go whenever the file lacks its later ones. */
static bool drops_complete_chunk(const struct catalog *then, const struct record *record)
{
    if (record->kind != RECORD_DROP)
        return false;
    const struct dataset *dataset = catalog_dataset(then, record->dataset);
    if (record->dataset != ALL_DATASETS && (dataset == NULL || !dataset_has_chunks(dataset)))
        return false;
    vec_foreach (chunks, &record->ranges)
        if (paged_ranges_touch(catalog_complete(then), *chunks))
            return true;
    return false;
}

int older_keeps_all(struct manifest *manifest, uint64_t shown, const struct catalog *catalog,
                    const struct records *drops, bool *keeps, struct error *err)
{
    struct catalog *then;
    if (history_catalog_at(manifest, shown, &then, err) != 0)
        return -1;
    *keeps = true;
    vec_foreach (dataset, &then->datasets) {
        const struct dataset *now = catalog_dataset(catalog, (*dataset)->id);
        *keeps = *keeps && now != NULL && keeps_chunks(*dataset, now);
    }
    vec_foreach (record, drops)
        *keeps = *keeps && !drops_complete_chunk(then, record);
    catalog_free(then);
    return 0;
}
