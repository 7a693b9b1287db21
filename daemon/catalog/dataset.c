#include "daemon/catalog/dataset.h"

#include "daemon/catalog/remedy.h"

#include <inttypes.h>

struct dataset *dataset_new(uint32_t id, struct schema *schema)
{
    struct dataset *dataset = memory_zeroed(sizeof *dataset);
    dataset->id = id;
    dataset->schema = schema;
    dataset->attrs = json_object();
    dataset->slots.entry_size = sizeof(struct slot);
    dataset->tiles.entry_size = sizeof(struct tile);
    return dataset;
}

void dataset_destroy(struct dataset *dataset)
{
    if (dataset == NULL)
        return;
    schema_release(dataset->schema);
    json_decref(dataset->attrs);
    table_free(&dataset->slots);
    table_free(&dataset->tiles);
    paged_ranges_free(&dataset->chunks);
    paged_ranges_free(&dataset->live_rows);
    paged_ranges_free(&dataset->kept_rows);
    paged_ranges_free(&dataset->once_complete);
    vec_free(&dataset->remnant_rows);
    vec_free(&dataset->shelved_remnant_rows);
    vec_free(&dataset->scope);
    free(dataset);
}

const struct slot *dataset_chunk(const struct dataset *dataset, uint64_t chunk)
{
    const struct slot *slot = table_get(&dataset->slots, chunk);
    return slot != NULL && slot->shelf == 0 ? slot : NULL;
}

static int check_limit(const struct dataset *dataset, uint64_t chunk, uint64_t rows,
                       struct error *err)
{
    const struct schema *schema = dataset->schema;
    uint64_t limit = schema_row_limit(schema);
    bool fits = chunk < NUMBER_LIMIT && rows <= limit &&
                chunk <= limit / MAX(schema->chunk_rows, 1) &&
                dataset_place(dataset, chunk, rows).start <= limit - rows;
    return fits ? 0
                : error_set(err, ERROR_LIMIT, "it would pass the limit of %" PRIu64 " rows", limit);
}

/* In a dataset that grows, a short chunk would leave a hole unless it stays the last. */
static int check_only_last_is_short(const struct dataset *dataset, uint64_t chunk, uint64_t rows,
                                    struct error *err)
{
    uint64_t full = dataset->schema->chunk_rows;
    uint64_t end = paged_ranges_end(&dataset->chunks);
    bool last_is_short = end > 0 && dataset_chunk(dataset, end - 1)->rows < full;
    if (rows < full && chunk + 1 < end) {
        error_format(err, ERROR_MISMATCH,
                     "%" PRIu64 " rows are fewer than %" PRIu64
                     ", and only the last chunk may be short",
                     rows, full);
        return remedy_set(err, REMEDY_PAD);
    }
    if (last_is_short && chunk >= end) {
        error_format(err, ERROR_MISMATCH, "chunk %" PRIu64 " is short, so it must stay the last",
                     end - 1);
        return remedy_set(err, REMEDY_REPLACE_SHORT_CHUNK);
    }
    return 0;
}

int dataset_check_rows(const struct dataset *dataset, uint64_t chunk, uint64_t rows,
                       struct error *err)
{
    const struct schema *schema = dataset->schema;
    if (schema->value != NULL)
        return error_set(err, ERROR_MISMATCH, "it is a whole array, which has no chunks");
    if (!schema->grows && chunk >= schema_chunk_count(schema))
        return error_set(err, ERROR_MISMATCH, "it has only %" PRIu64 " chunks",
                         schema_chunk_count(schema));
    if (check_limit(dataset, chunk, rows, err) != 0)
        return -1;
    if (schema->layout == LAYOUT_RAGGED)
        return 0;
    uint64_t full = schema->chunk_rows;
    if (!schema->grows)
        full = MIN(full, schema->shape[0] - chunk * full);
    if (rows > full || rows == 0 || (rows < full && !schema->grows)) {
        error_format(err, ERROR_MISMATCH, "it needs %" PRIu64 " rows, not %" PRIu64, full, rows);
        return remedy_set(err, rows < full ? REMEDY_PAD : REMEDY_NONE);
    }
    return schema->grows ? check_only_last_is_short(dataset, chunk, rows, err) : 0;
}

struct slot dataset_place(const struct dataset *dataset, uint64_t chunk, uint64_t rows)
{
    if (dataset->schema->layout != LAYOUT_RAGGED)
        return (struct slot){.start = chunk * dataset->schema->chunk_rows, .rows = rows};
    uint64_t start = paged_ranges_end(rows > 0 ? &dataset->kept_rows : &dataset->live_rows);
    return (struct slot){.start = start, .rows = rows};
}

bool dataset_shelves_any(const struct dataset *dataset, struct range rows)
{
    struct ranges gaps = paged_ranges_gaps(&dataset->live_rows, rows);
    bool any = false;
    vec_foreach (gap, &gaps)
        any = any || paged_ranges_touch(&dataset->kept_rows, *gap);
    vec_free(&gaps);
    return any;
}

struct ranges dataset_chunks_in(const struct dataset *dataset, const struct ranges *rows)
{
    struct ranges chunks = {0};
    const struct slot *slot;
    table_foreach (slot, chunk, &dataset->slots, 0, rows->count > 0 ? UINT64_MAX : 0)
        if (ranges_touch(rows, slot_rows(slot)))
            ranges_add(&chunks, (struct range){chunk, chunk + 1});
    return chunks;
}

struct ranges dataset_remnants_in(const struct dataset *dataset, const struct ranges *rows)
{
    uint64_t chunk_rows = dataset->schema->chunk_rows;
    if (chunk_rows == 0)
        return (struct ranges){0};
    struct ranges found = ranges_intersect(&dataset->remnant_rows, rows);
    struct ranges chunks = {0};
    vec_foreach (run, &found)
        ranges_add(&chunks,
                   (struct range){run->start / chunk_rows, divide_up(run->stop, chunk_rows)});
    vec_free(&found);
    return chunks;
}

struct dataset *dataset_excerpt(const struct dataset *dataset, struct range chunks)
{
    struct dataset *excerpt = dataset_new(dataset->id, schema_retain(dataset->schema));
    const struct slot *slot;
    table_foreach (slot, chunk, &dataset->slots, chunks.start, chunks.stop) {
        table_set(&excerpt->slots, chunk, slot);
        paged_ranges_add(&excerpt->kept_rows, slot_rows(slot));
    }
    paged_ranges_foreach (rows, &excerpt->kept_rows) {
        struct range numbers = schema_tiles(dataset->schema, rows);
        const struct tile *tile;
        table_foreach (tile, number, &dataset->tiles, numbers.start, numbers.stop)
            table_set(&excerpt->tiles, number, tile);
    }
    return excerpt;
}
