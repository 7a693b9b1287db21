/* What the shelves hold, and what `undo` can bring back from them. */
#include "daemon/catalog/catalog.h"

void catalog_scope(const struct catalog *catalog, uint32_t shelf, struct datasets *scope)
{
    bool names_any = false;
    vec_foreach (dataset, &catalog->datasets)
        names_any = names_any || ranges_contain(&(*dataset)->scope, shelf);
    vec_foreach (dataset, &catalog->datasets)
        if (dataset_has_chunks(*dataset) &&
            (!names_any || ranges_contain(&(*dataset)->scope, shelf)))
            vec_push(scope, *dataset);
}

void catalog_last_hidden(const struct catalog *catalog, struct datasets *found)
{
    struct range older = {1, catalog->shelves};
    struct ranges named = {0};
    vec_foreach (dataset, &catalog->datasets)
        ranges_add_all(&named, &(*dataset)->scope);
    bool each_names_some = range_size(older) == 0 || ranges_cover(&named, older);
    vec_foreach (dataset, &catalog->run.with_remnants)
        if (each_names_some && (*dataset)->shelved_remnant_rows.count > 0 &&
            !ranges_touch(&(*dataset)->scope, older))
            vec_push(found, *dataset);
    vec_free(&named);
}

struct ranges catalog_remnants_outside(const struct catalog *catalog, const struct dataset *dataset)
{
    const struct schema *schema = dataset->schema;
    uint64_t total = catalog_total(catalog);
    struct range outside = {schema->grows ? UINT64_MAX : schema->shape[0], UINT64_MAX};
    if (schema->chunk_rows > 0 && total <= outside.start / schema->chunk_rows)
        outside.start = total * schema->chunk_rows;
    return ranges_intersect(&dataset->remnant_rows, &(struct ranges){&outside, 1, 1});
}

static void add_misfit_remnants(const struct catalog *catalog, struct ranges *misfits)
{
    struct datasets hidden = {0};
    catalog_last_hidden(catalog, &hidden);
    vec_foreach (dataset, &hidden) {
        struct ranges rows = catalog_remnants_outside(catalog, *dataset);
        struct ranges chunks = dataset_remnants_in(*dataset, &rows);
        ranges_add_all(misfits, &chunks);
        vec_free(&chunks);
        vec_free(&rows);
    }
    vec_free(&hidden);
}

void catalog_plan_undo(const struct catalog *catalog, struct ranges *restored,
                       struct ranges *misfits)
{
    uint64_t total = catalog_total(catalog);
    struct datasets scope = {0};
    catalog_scope(catalog, catalog->shelves, &scope);
    /* Restoring these would mix two runs in one chunk. */
    struct ranges superseded = {0};
    struct ranges unfit = {0};
    struct error ignored = {0};
    vec_foreach (dataset, &scope) {
        const struct slot *slot;
        table_foreach (slot, chunk, &(*dataset)->slots, 0, UINT64_MAX) {
            struct range one = {chunk, chunk + 1};
            if (slot->shelf == 0)
                ranges_gather(&superseded, one);
            else if (slot->shelf != catalog->shelves)
                continue;
            else if (chunk >= total ||
                     dataset_check_rows(*dataset, chunk, slot->rows, &ignored) != 0)
                ranges_gather(&unfit, one);
            else
                ranges_gather(restored, one);
        }
    }
    ranges_merge(&superseded);
    ranges_merge(&unfit);
    ranges_merge(restored);
    ranges_remove_all(&unfit, &superseded);
    ranges_remove_all(restored, &superseded);
    ranges_remove_all(restored, &unfit);
    if (misfits != NULL) {
        ranges_add_all(misfits, &unfit);
        add_misfit_remnants(catalog, misfits);
    }
    error_clear(&ignored);
    vec_free(&unfit);
    vec_free(&superseded);
    vec_free(&scope);
}

static bool is_whole_on_shelf(const struct catalog *catalog, uint64_t chunk, uint32_t shelf)
{
    vec_foreach (dataset, &catalog->datasets) {
        const struct slot *slot = table_get(&(*dataset)->slots, chunk);
        if (dataset_has_chunks(*dataset) && (slot == NULL || slot->shelf != shelf))
            return false;
    }
    return true;
}

struct ranges catalog_restorable_chunks(const struct catalog *catalog)
{
    struct ranges whole = paged_ranges_copy(catalog_complete(catalog));
    if (catalog->shelves == 0 || catalog->run.datasets == 0)
        return whole;
    /* Any one dataset has them all, and the newest is likely to have the fewest others. */
    struct dataset *const *newest = &catalog->datasets.items[catalog->datasets.count - 1];
    while (!dataset_has_chunks(*newest))
        newest--;
    const struct slot *slot;
    table_foreach (slot, chunk, &(*newest)->slots, 0, UINT64_MAX)
        if (slot->shelf != 0 && is_whole_on_shelf(catalog, chunk, slot->shelf))
            ranges_gather(&whole, (struct range){chunk, chunk + 1});
    ranges_merge(&whole);
    return whole;
}
