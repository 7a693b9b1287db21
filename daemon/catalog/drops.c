/* Which records drop a chunk that is damaged, and protect those that are finished. */
#include "daemon/catalog/record.h"

void records_add_drop(struct records *records, uint32_t dataset, const struct ranges *chunks)
{
    if (chunks->count > 0)
        records_add(records, (struct record){RECORD_DROP, dataset, .ranges = *chunks});
}

/* Those of `chunks` that are not in the dataset's `once_complete`, as a new set. */
static struct ranges not_protected(const struct dataset *dataset, const struct ranges *chunks)
{
    struct ranges rest = {0};
    vec_foreach (run, chunks) {
        struct ranges gaps = paged_ranges_gaps(&dataset->once_complete, *run);
        ranges_add_all(&rest, &gaps);
        vec_free(&gaps);
    }
    return rest;
}

void records_add_protection(struct records *records, const struct catalog *catalog)
{
    struct ranges complete = catalog_restorable_chunks(catalog);
    uint64_t lacking = 0;
    vec_foreach (run, &complete)
        lacking +=
            catalog->run.datasets * range_size(*run) - coverage_sum(&catalog->run.protected, *run);
    /* Where datasets are written one after another, only the newest lacks any. */
    for (size_t at = catalog->datasets.count; lacking > 0 && at-- > 0;) {
        const struct dataset *dataset = catalog->datasets.items[at];
        if (!dataset_has_chunks(dataset))
            continue;
        struct ranges rest = not_protected(dataset, &complete);
        if (rest.count > 0)
            records_add(records, (struct record){RECORD_PROTECT, dataset->id, .ranges = rest});
        lacking -= ranges_size(&rest);
        vec_free(&rest);
    }
    vec_free(&complete);
}

void records_add_drop_of_damaged(struct records *records, const struct catalog *catalog,
                                 const struct dataset *damaged, const struct ranges *chunks)
{
    if (paged_ranges_end(coverage_held_by(&catalog->run.protected, 1)) == 0) {
        records_add_drop(records, ALL_DATASETS, chunks);
        return;
    }
    vec_foreach (dataset, &catalog->datasets) {
        struct ranges own = catalog_belong_together(catalog, damaged, *dataset)
                                ? ranges_copy(chunks)
                                : not_protected(*dataset, chunks);
        if (dataset_has_chunks(*dataset))
            records_add_drop(records, (*dataset)->id, &own);
        vec_free(&own);
    }
}
