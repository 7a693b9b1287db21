/* Which records drop a chunk that is damaged. */
#include "daemon/catalog/record.h"

void records_add_drop(struct records *records, uint32_t dataset, const struct ranges *chunks)
{
    if (chunks->count > 0)
        records_add(records, (struct record){RECORD_DROP, dataset, .ranges = *chunks});
}

void records_add_drop_of_damaged(struct records *records, const struct catalog *catalog,
                                 const struct dataset *damaged, const struct ranges *chunks)
{
    bool any_protected = false;
    vec_foreach (dataset, &catalog->datasets)
        any_protected = any_protected || (*dataset)->once_complete.count > 0;
    if (!any_protected) {
        records_add_drop(records, ALL_DATASETS, chunks);
        return;
    }
    vec_foreach (dataset, &catalog->datasets) {
        struct ranges own = ranges_copy(chunks);
        if (!catalog_belong_together(catalog, damaged, *dataset))
            ranges_remove_all(&own, &(*dataset)->once_complete);
        if (dataset_has_chunks(*dataset))
            records_add_drop(records, (*dataset)->id, &own);
        vec_free(&own);
    }
}
