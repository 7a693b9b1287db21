/* What the catalog says of the run as a whole. */
#include "daemon/catalog/catalog.h"

uint64_t catalog_total(const struct catalog *catalog)
{
    if (catalog->declared_total != TOTAL_UNKNOWN)
        return catalog->declared_total;
    const struct dataset *fixed = catalog->run.first_fixed;
    return fixed != NULL ? schema_chunk_count(fixed->schema) : TOTAL_UNKNOWN;
}

const struct paged_ranges *catalog_complete(const struct catalog *catalog)
{
    return coverage_held_by(&catalog->run.committed, catalog->run.datasets);
}

const struct paged_ranges *catalog_started(const struct catalog *catalog)
{
    return coverage_held_by(&catalog->run.committed, 1);
}

uint64_t catalog_chunk_end_of(const struct dataset *dataset)
{
    uint64_t chunk_rows = dataset->schema->chunk_rows;
    if (chunk_rows == 0)
        return paged_ranges_end(&dataset->chunks);
    return divide_up(paged_ranges_end(&dataset->live_rows), chunk_rows);
}

uint64_t catalog_chunk_end(const struct catalog *catalog)
{
    uint64_t end = paged_ranges_end(catalog_started(catalog));
    vec_foreach (dataset, &catalog->run.with_remnants)
        end = MAX(end, catalog_chunk_end_of(*dataset));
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
    uint64_t length = paged_ranges_end(&dataset->live_rows);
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
    return paged_ranges_end(&dataset->live_rows);
}

bool catalog_chunk_is_complete(const struct catalog *catalog, uint64_t chunk)
{
    return paged_ranges_contain(catalog_complete(catalog), chunk);
}

struct ranges catalog_missing_chunks(const struct catalog *catalog)
{
    return paged_ranges_gaps(catalog_complete(catalog), catalog_known_chunks(catalog));
}

struct ranges catalog_used_space(const struct catalog *catalog)
{
    struct ranges used = {0};
    vec_foreach (dataset, &catalog->datasets) {
        const struct tile *tile;
        table_foreach (tile, number, &(*dataset)->tiles, 0, UINT64_MAX)
            ranges_gather(&used, tile_blocks(tile));
    }
    ranges_merge(&used);
    return used;
}
