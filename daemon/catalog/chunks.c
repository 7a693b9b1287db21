/* How chunks enter and leave the catalog, and the space that they release. */
#include "daemon/catalog/catalog.h"

#include <assert.h>

static void release(struct catalog *catalog, struct dataset *dataset, const struct tile *tile)
{
    dataset->stored_bytes -= tile->size;
    ranges_add(&catalog->released, tile_blocks(tile));
    catalog->last_release = catalog->commit;
}

/* After `rows` have left `kept_rows`. I1: an older header may still show them. */
static void release_or_seal(struct catalog *catalog, struct dataset *dataset, struct range rows)
{
    struct range numbers = schema_tiles(dataset->schema, rows);
    struct tile *tile;
    table_foreach (tile, number, &dataset->tiles, numbers.start, numbers.stop) {
        if (!ranges_touch(&dataset->kept_rows, schema_tile_rows(dataset->schema, number))) {
            release(catalog, dataset, tile);
            table_remove(&dataset->tiles, number);
        } else if (dataset->schema->shared) {
            tile->flags = (uint16_t)((tile->flags | TILE_SEALED) & ~TILE_TIDY);
        }
    }
}

void catalog_add_remnants(struct dataset *dataset, const struct ranges *rows,
                          const struct ranges *shelved)
{
    ranges_add_all(&dataset->remnant_rows, rows);
    ranges_add_all(&dataset->shelved_remnant_rows, shelved);
    ranges_add_all(&dataset->kept_rows, rows);
    ranges_add_all(&dataset->live_rows, rows);
    ranges_remove_all(&dataset->live_rows, shelved);
}

void catalog_drop_remnants(struct catalog *catalog, struct dataset *dataset,
                           const struct ranges *rows)
{
    struct ranges gone = ranges_intersect(&dataset->remnant_rows, rows);
    ranges_remove_all(&dataset->remnant_rows, &gone);
    ranges_remove_all(&dataset->shelved_remnant_rows, &gone);
    ranges_remove_all(&dataset->live_rows, &gone);
    ranges_remove_all(&dataset->kept_rows, &gone);
    vec_foreach (run, &gone)
        release_or_seal(catalog, dataset, *run);
    vec_free(&gone);
}

/* The remnant rows that lie in `chunks`, as a new set. */
static struct ranges remnants_of(const struct dataset *dataset, struct range chunks)
{
    uint64_t chunk_rows = dataset->schema->chunk_rows;
    if (chunk_rows == 0)
        return (struct ranges){0};
    struct ranges rows = ranges_copy(&dataset->remnant_rows);
    uint64_t end = divide_up(ranges_end(&rows), chunk_rows);
    ranges_remove(&rows, (struct range){0, MIN(chunks.start, end) * chunk_rows});
    ranges_remove(&rows, (struct range){MIN(chunks.stop, end) * chunk_rows, UINT64_MAX});
    return rows;
}

static void drop_remnants_of(struct catalog *catalog, struct dataset *dataset, struct range chunks)
{
    struct ranges rows = remnants_of(dataset, chunks);
    catalog_drop_remnants(catalog, dataset, &rows);
    vec_free(&rows);
}

static void shelve_remnants(struct dataset *dataset, uint64_t first)
{
    struct ranges rows = remnants_of(dataset, (struct range){first, UINT64_MAX});
    ranges_add_all(&dataset->shelved_remnant_rows, &rows);
    ranges_remove_all(&dataset->live_rows, &rows);
    vec_free(&rows);
}

/* All but those that the run or the dataset has become too short for. */
static void restore_remnants(struct catalog *catalog, struct dataset *dataset)
{
    struct ranges beyond = remnants_of(dataset, (struct range){catalog_total(catalog), UINT64_MAX});
    if (!dataset->schema->grows)
        ranges_add(&beyond, (struct range){dataset->schema->shape[0], UINT64_MAX});
    catalog_drop_remnants(catalog, dataset, &beyond);
    ranges_add_all(&dataset->live_rows, &dataset->shelved_remnant_rows);
    vec_free(&dataset->shelved_remnant_rows);
    vec_free(&beyond);
}

/* The rows of the chunk that begins at `start`, if remnants give way to it, and otherwise none. */
static struct range displace_remnants(struct dataset *dataset, uint64_t start)
{
    struct range rows = {start, start + dataset->schema->chunk_rows};
    if (!ranges_touch(&dataset->remnant_rows, rows))
        return (struct range){0, 0};
    ranges_remove(&dataset->remnant_rows, rows);
    ranges_remove(&dataset->shelved_remnant_rows, rows);
    return rows;
}

void catalog_set_slot(struct catalog *catalog, struct dataset *dataset, uint64_t chunk,
                      struct slot slot)
{
    const struct slot *old = table_get(&dataset->slots, chunk);
    struct range old_rows = old != NULL ? slot_rows(old) : displace_remnants(dataset, slot.start);
    if (old == NULL || old->shelf != 0)
        ranges_remove(&dataset->once_complete, (struct range){chunk, chunk + 1});
    ranges_remove(&dataset->live_rows, old_rows);
    ranges_remove(&dataset->kept_rows, old_rows);
    slot.flags |= SLOT_USED;
    dataset->highest_start = MAX(dataset->highest_start, slot.start);
    table_set(&dataset->slots, chunk, &slot);
    ranges_add(&dataset->kept_rows, slot_rows(&slot));
    if (slot.shelf == 0) {
        ranges_add(&dataset->live_rows, slot_rows(&slot));
        ranges_add(&dataset->chunks, (struct range){chunk, chunk + 1});
    } else {
        ranges_remove(&dataset->chunks, (struct range){chunk, chunk + 1});
    }
    release_or_seal(catalog, dataset, old_rows);

    struct range numbers = schema_tiles(dataset->schema, slot_rows(&slot));
    struct tile *tile;
    table_foreach (tile, number, &dataset->tiles, numbers.start, numbers.stop)
        tile->changed = catalog->commit;
}

void catalog_set_tile(struct catalog *catalog, struct dataset *dataset, uint64_t number,
                      struct tile tile)
{
    const struct tile *old = table_get(&dataset->tiles, number);
    if (old != NULL && old->address != tile.address)
        release(catalog, dataset, old);
    else if (old != NULL)
        dataset->stored_bytes -= old->size;
    tile.changed = catalog->commit;
    dataset->stored_bytes += tile.size;
    table_set(&dataset->tiles, number, &tile);
}

/* Slots are gathered and then applied to the dataset's sets at once, which keeps a change of a
 * million scattered chunks linear. */
struct selection {
    struct ranges chunks, rows;
};

static void select_slot(struct selection *selection, uint64_t chunk, const struct slot *slot)
{
    ranges_add(&selection->chunks, (struct range){chunk, chunk + 1});
    ranges_add(&selection->rows, slot_rows(slot));
}

static void selection_free(struct selection *selection)
{
    vec_free(&selection->chunks);
    vec_free(&selection->rows);
}

static void hide(struct dataset *dataset, const struct selection *selection)
{
    ranges_remove_all(&dataset->chunks, &selection->chunks);
    ranges_remove_all(&dataset->live_rows, &selection->rows);
}

/* Removes the slots of `chunks` whose shelf is at least `lowest_shelf`. */
static void discard(struct catalog *catalog, struct dataset *dataset, struct range chunks,
                    uint32_t lowest_shelf)
{
    struct selection gone = {0};
    const struct slot *slot;
    table_foreach (slot, chunk, &dataset->slots, chunks.start, chunks.stop) {
        if (slot->shelf >= lowest_shelf) {
            select_slot(&gone, chunk, slot);
            table_remove(&dataset->slots, chunk);
        }
    }
    hide(dataset, &gone);
    ranges_remove_all(&dataset->kept_rows, &gone.rows);
    vec_foreach (rows, &gone.rows)
        release_or_seal(catalog, dataset, *rows);
    selection_free(&gone);
}

void catalog_drop_from(struct catalog *catalog, struct dataset *dataset, struct range chunks)
{
    discard(catalog, dataset, chunks, 0);
    drop_remnants_of(catalog, dataset, chunks);
}

void catalog_drop(struct catalog *catalog, struct range chunks)
{
    vec_foreach (dataset, &catalog->datasets)
        if (dataset_has_chunks(*dataset))
            catalog_drop_from(catalog, *dataset, chunks);
}

void catalog_rollback(struct catalog *catalog, uint64_t first)
{
    catalog->epoch++;
    if (first >= catalog_chunk_end(catalog))
        return; /* an empty shelf would only make the user undo twice */
    catalog->shelves++;
    vec_foreach (dataset, &catalog->datasets) {
        if (!dataset_has_chunks(*dataset))
            continue;
        shelve_remnants(*dataset, first);
        struct selection shelved = {0};
        struct slot *slot;
        table_foreach (slot, chunk, &(*dataset)->slots, first, UINT64_MAX) {
            if (slot->shelf == 0) {
                slot->shelf = catalog->shelves;
                select_slot(&shelved, chunk, slot);
            }
        }
        hide(*dataset, &shelved);
        selection_free(&shelved);
    }
}

/* The shelved chunks that must stay away: restoring them would mix two runs in one chunk, or break
 * a shape. */
static struct ranges superseded_chunks(const struct catalog *catalog)
{
    struct ranges superseded = catalog_started_chunks(catalog);
    ranges_add(&superseded, (struct range){catalog_total(catalog), UINT64_MAX});
    struct error ignored = {0};
    vec_foreach (dataset, &catalog->datasets) {
        const struct slot *slot;
        table_foreach (slot, chunk, &(*dataset)->slots, 0, UINT64_MAX)
            if (slot->shelf == catalog->shelves &&
                dataset_check_rows(*dataset, chunk, slot->rows, &ignored) != 0)
                ranges_add(&superseded, (struct range){chunk, chunk + 1});
    }
    error_clear(&ignored);
    return superseded;
}

void catalog_undo(struct catalog *catalog)
{
    assert(catalog->shelves > 0);
    struct ranges superseded = superseded_chunks(catalog);
    vec_foreach (dataset, &catalog->datasets) {
        struct selection restored = {0};
        struct slot *slot;
        table_foreach (slot, chunk, &(*dataset)->slots, 0, UINT64_MAX) {
            if (slot->shelf == catalog->shelves && !ranges_contain(&superseded, chunk)) {
                slot->shelf = 0;
                select_slot(&restored, chunk, slot);
            }
        }
        ranges_add_all(&(*dataset)->chunks, &restored.chunks);
        ranges_add_all(&(*dataset)->live_rows, &restored.rows);
        selection_free(&restored);
        discard(catalog, *dataset, (struct range){0, UINT64_MAX}, catalog->shelves);
        if (catalog->shelves == 1 && (*dataset)->shelved_remnant_rows.count > 0)
            restore_remnants(catalog, *dataset);
    }
    vec_free(&superseded);
    catalog->shelves--;
    catalog->epoch++;
}

void catalog_forget(struct catalog *catalog)
{
    vec_foreach (dataset, &catalog->datasets) {
        discard(catalog, *dataset, (struct range){0, UINT64_MAX}, 1);
        catalog_drop_remnants(catalog, *dataset, &(*dataset)->shelved_remnant_rows);
    }
    catalog->shelves = 0;
}
