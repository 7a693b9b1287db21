/* What the catalog says of the run as a whole. */
#include "daemon/catalog/catalog.h"

uint64_t catalog_total(const struct catalog *catalog)
{
    if (catalog->declared_total != TOTAL_UNKNOWN)
        return catalog->declared_total;
    vec_foreach (dataset, &catalog->datasets)
        if (dataset_has_chunks(*dataset) && !(*dataset)->schema->grows)
            return schema_chunk_count((*dataset)->schema);
    return TOTAL_UNKNOWN;
}

uint64_t catalog_chunk_end(const struct catalog *catalog)
{
    uint64_t end = 0;
    vec_foreach (dataset, &catalog->datasets) {
        uint64_t chunk_rows = (*dataset)->schema->chunk_rows;
        if (dataset_has_chunks(*dataset))
            end = MAX(end, ranges_end(&(*dataset)->chunks));
        if (chunk_rows > 0 && (*dataset)->remnant_rows.count > 0)
            end = MAX(end, divide_up(ranges_end(&(*dataset)->live_rows), chunk_rows));
    }
    return end;
}

struct range catalog_known_chunks(const struct catalog *catalog)
{
    uint64_t total = catalog_total(catalog);
    return (struct range){0, total != TOTAL_UNKNOWN ? total : catalog_chunk_end(catalog)};
}

/* The span of an empty chunk stays within the dataset, also if the rows before it have gone. */
static uint64_t ragged_length(const struct dataset *dataset)
{
    uint64_t length = ranges_end(&dataset->live_rows);
    if (dataset->highest_start <= length)
        return length;
    const struct slot *slot;
    table_foreach (slot, chunk, &dataset->slots, 0, UINT64_MAX)
        if (slot->shelf == 0)
            length = MAX(length, slot->start);
    return length;
}

uint64_t catalog_length(const struct dataset *dataset, uint64_t total)
{
    const struct schema *schema = dataset->schema;
    if (!schema->grows)
        return schema->shape[0];
    if (schema->spans && total != TOTAL_UNKNOWN)
        return MIN(total, schema_row_limit(schema));
    if (schema->layout == LAYOUT_RAGGED)
        return ragged_length(dataset);
    return ranges_end(&dataset->live_rows);
}

bool catalog_chunk_is_complete(const struct catalog *catalog, uint64_t chunk)
{
    bool any = false;
    vec_foreach (dataset, &catalog->datasets) {
        if (!dataset_has_chunks(*dataset))
            continue;
        if (dataset_chunk(*dataset, chunk) == NULL)
            return false;
        any = true;
    }
    return any;
}

struct ranges catalog_complete_chunks(const struct catalog *catalog)
{
    struct ranges complete = {0};
    bool first = true;
    vec_foreach (dataset, &catalog->datasets) {
        if (!dataset_has_chunks(*dataset))
            continue;
        struct ranges so_far = complete;
        complete = first ? ranges_copy(&(*dataset)->chunks)
                         : ranges_intersect(&so_far, &(*dataset)->chunks);
        vec_free(&so_far);
        first = false;
    }
    return complete;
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
    if (catalog->shelves == 0)
        return catalog_complete_chunks(catalog);
    struct ranges whole = {0};
    vec_foreach (dataset, &catalog->datasets) {
        if (!dataset_has_chunks(*dataset))
            continue;
        const struct slot *slot;
        table_foreach (slot, chunk, &(*dataset)->slots, 0, UINT64_MAX)
            if (is_whole_on_shelf(catalog, chunk, slot->shelf))
                ranges_add(&whole, (struct range){chunk, chunk + 1});
        break; /* any one dataset has them all */
    }
    return whole;
}

struct ranges catalog_started_chunks(const struct catalog *catalog)
{
    struct ranges started = {0};
    vec_foreach (dataset, &catalog->datasets)
        if (dataset_has_chunks(*dataset))
            ranges_add_all(&started, &(*dataset)->chunks);
    return started;
}

struct ranges catalog_missing_chunks(const struct catalog *catalog)
{
    struct ranges complete = catalog_complete_chunks(catalog);
    struct ranges missing = ranges_gaps(&complete, catalog_known_chunks(catalog));
    vec_free(&complete);
    return missing;
}

struct ranges catalog_used_space(const struct catalog *catalog)
{
    VEC(struct range) runs = {0};
    vec_foreach (dataset, &catalog->datasets) {
        const struct tile *tile;
        table_foreach (tile, number, &(*dataset)->tiles, 0, UINT64_MAX) {
            struct range blocks = tile_blocks(tile);
            if (runs.count > 0 && runs.items[runs.count - 1].stop == blocks.start)
                runs.items[runs.count - 1].stop = blocks.stop;
            else
                vec_push(&runs, blocks);
        }
    }
    ranges_sort(runs.items, runs.count);
    struct ranges used = {0};
    vec_foreach (run, &runs)
        ranges_add(&used, *run);
    vec_free(&runs);
    return used;
}
