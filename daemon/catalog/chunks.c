/* How chunks enter and leave the catalog, and the space that they release. */
#include "daemon/catalog/catalog.h"

#include <assert.h>

static void release(struct catalog *catalog, struct dataset *dataset, const struct tile *tile)
{
    dataset->stored_bytes -= tile->size;
    ranges_gather(&catalog->releasing, tile_blocks(tile));
    catalog->last_release = catalog->commit;
}

/* Ends every change that may release tiles. They lie in any order, so they are sorted once. */
static void end_releasing(struct catalog *catalog)
{
    if (catalog->releasing.count == 0)
        return;
    ranges_merge(&catalog->releasing);
    ranges_add_all(&catalog->released, &catalog->releasing);
    vec_free(&catalog->releasing);
}

/* These two change a set of a dataset, and the run's count over such sets. */
static void add_counted(struct coverage *coverage, const struct dataset *dataset,
                        struct paged_ranges *set, struct range chunks)
{
    if (dataset_has_chunks(dataset))
        coverage_add_to(coverage, set, chunks);
    else
        paged_ranges_add(set, chunks);
}

static void remove_counted(struct coverage *coverage, const struct dataset *dataset,
                           struct paged_ranges *set, struct range chunks)
{
    if (dataset_has_chunks(dataset))
        coverage_remove_from(coverage, set, chunks);
    else
        paged_ranges_remove(set, chunks);
}

void catalog_protect(struct catalog *catalog, struct dataset *dataset, const struct ranges *chunks)
{
    vec_foreach (run, chunks)
        add_counted(&catalog->run.protected, dataset, &dataset->once_complete, *run);
}

/* After `rows` have left `kept_rows`. I1: an older header may still show them. */
static void release_or_seal(struct catalog *catalog, struct dataset *dataset, struct range rows)
{
    struct range numbers = schema_tiles(dataset->schema, rows);
    struct tile *tile;
    table_foreach (tile, number, &dataset->tiles, numbers.start, numbers.stop) {
        if (!paged_ranges_touch(&dataset->kept_rows, schema_tile_rows(dataset->schema, number))) {
            release(catalog, dataset, tile);
            table_remove(&dataset->tiles, number);
        } else if (dataset->schema->shared) {
            tile->flags = (uint16_t)((tile->flags | TILE_SEALED) & ~TILE_TIDY);
        }
    }
}

void catalog_add_remnants(struct catalog *catalog, struct dataset *dataset,
                          const struct ranges *rows, const struct ranges *shelved)
{
    if (dataset->remnant_rows.count == 0 && rows->count > 0)
        vec_push(&catalog->run.with_remnants, dataset);
    ranges_add_all(&dataset->remnant_rows, rows);
    ranges_add_all(&dataset->shelved_remnant_rows, shelved);
    paged_ranges_add_all(&dataset->kept_rows, rows);
    paged_ranges_add_all(&dataset->live_rows, rows);
    paged_ranges_remove_all(&dataset->live_rows, shelved);
}

/* Makes rows no remnants any more. `rows` is not one of the dataset's own sets. */
static void unmark_remnants(struct catalog *catalog, struct dataset *dataset,
                            const struct ranges *rows)
{
    if (dataset->remnant_rows.count == 0)
        return;
    ranges_remove_all(&dataset->remnant_rows, rows);
    ranges_remove_all(&dataset->shelved_remnant_rows, rows);
    if (dataset->remnant_rows.count > 0)
        return;
    struct datasets *listed = &catalog->run.with_remnants;
    size_t at = 0;
    while (listed->items[at] != dataset)
        at++;
    vec_erase(listed, at, 1);
}

static void drop_remnants(struct catalog *catalog, struct dataset *dataset,
                          const struct ranges *rows)
{
    struct ranges gone = ranges_intersect(&dataset->remnant_rows, rows);
    unmark_remnants(catalog, dataset, &gone);
    paged_ranges_remove_all(&dataset->live_rows, &gone);
    paged_ranges_remove_all(&dataset->kept_rows, &gone);
    vec_foreach (run, &gone)
        release_or_seal(catalog, dataset, *run);
    vec_free(&gone);
}

void catalog_drop_remnants(struct catalog *catalog, struct dataset *dataset,
                           const struct ranges *rows)
{
    drop_remnants(catalog, dataset, rows);
    end_releasing(catalog);
}

/* The rows of `chunks`, up to the end of the last chunk with a remnant. */
static struct range rows_near_remnants(const struct dataset *dataset, struct range chunks)
{
    uint64_t chunk_rows = dataset->schema->chunk_rows;
    uint64_t end = chunk_rows > 0 ? divide_up(ranges_end(&dataset->remnant_rows), chunk_rows) : 0;
    return (struct range){MIN(chunks.start, end) * chunk_rows, MIN(chunks.stop, end) * chunk_rows};
}

/* The remnant rows that lie in `chunks`, as a new set. */
static struct ranges remnants_of(const struct dataset *dataset, struct range chunks)
{
    struct range rows = rows_near_remnants(dataset, chunks);
    return ranges_intersect(&dataset->remnant_rows, &(struct ranges){&rows, 1, 1});
}

static void shelve_remnants(struct dataset *dataset, uint64_t first)
{
    struct ranges rows = remnants_of(dataset, (struct range){first, UINT64_MAX});
    ranges_add_all(&dataset->shelved_remnant_rows, &rows);
    paged_ranges_remove_all(&dataset->live_rows, &rows);
    vec_free(&rows);
}

/* Those that only the latest rollback hides, as far as they still lie within the run. */
static void restore_remnants(struct catalog *catalog)
{
    struct datasets hidden = {0};
    catalog_last_hidden(catalog, &hidden);
    vec_foreach (dataset, &hidden) {
        struct ranges outside = catalog_remnants_outside(catalog, *dataset);
        drop_remnants(catalog, *dataset, &outside);
        paged_ranges_add_all(&(*dataset)->live_rows, &(*dataset)->shelved_remnant_rows);
        vec_free(&(*dataset)->shelved_remnant_rows);
        vec_free(&outside);
    }
    vec_free(&hidden);
}

/* The rows of the chunk that begins at `start`, if remnants give way to it, and otherwise none. */
static struct range displace_remnants(struct catalog *catalog, struct dataset *dataset,
                                      uint64_t start)
{
    struct range rows = {start, start + dataset->schema->chunk_rows};
    if (!ranges_touch(&dataset->remnant_rows, rows))
        return (struct range){0, 0};
    unmark_remnants(catalog, dataset, &(struct ranges){&rows, 1, 1});
    return rows;
}

void catalog_set_slot(struct catalog *catalog, struct dataset *dataset, uint64_t chunk,
                      struct slot slot)
{
    const struct slot *old = table_get(&dataset->slots, chunk);
    struct range old_rows =
        old != NULL ? slot_rows(old) : displace_remnants(catalog, dataset, slot.start);
    struct range one = {chunk, chunk + 1};
    if ((old == NULL || old->shelf != 0) && paged_ranges_touch(&dataset->once_complete, one))
        remove_counted(&catalog->run.protected, dataset, &dataset->once_complete, one);
    bool replaces = range_size(old_rows) > 0;
    if (replaces) {
        paged_ranges_remove(&dataset->live_rows, old_rows);
        paged_ranges_remove(&dataset->kept_rows, old_rows);
    }
    slot.flags |= SLOT_USED;
    dataset->highest_start = MAX(dataset->highest_start, slot.start);
    table_set(&dataset->slots, chunk, &slot);
    paged_ranges_add(&dataset->kept_rows, slot_rows(&slot));
    if (slot.shelf == 0) {
        paged_ranges_add(&dataset->live_rows, slot_rows(&slot));
        add_counted(&catalog->run.committed, dataset, &dataset->chunks, one);
    } else {
        remove_counted(&catalog->run.committed, dataset, &dataset->chunks, one);
    }
    if (replaces) {
        release_or_seal(catalog, dataset, old_rows);
        end_releasing(catalog);
    }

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
    end_releasing(catalog);
}

/* Slots are gathered by rising chunk, and then applied to the dataset's sets a run at a time. */
struct selection {
    struct ranges chunks;
    struct ranges rows; /* those of a ragged dataset come in any order */
};

static void select_slot(struct selection *selection, uint64_t chunk, const struct slot *slot)
{
    ranges_gather(&selection->chunks, (struct range){chunk, chunk + 1});
    ranges_gather(&selection->rows, slot_rows(slot));
}

static void selection_free(struct selection *selection)
{
    vec_free(&selection->chunks);
    vec_free(&selection->rows);
}

/* Both leave the selection's rows as a set. */
static void hide(struct catalog *catalog, struct dataset *dataset, struct selection *selection)
{
    ranges_merge(&selection->rows);
    vec_foreach (chunks, &selection->chunks)
        remove_counted(&catalog->run.committed, dataset, &dataset->chunks, *chunks);
    paged_ranges_remove_all(&dataset->live_rows, &selection->rows);
}

static void show(struct catalog *catalog, struct dataset *dataset, struct selection *selection)
{
    ranges_merge(&selection->rows);
    vec_foreach (chunks, &selection->chunks)
        add_counted(&catalog->run.committed, dataset, &dataset->chunks, *chunks);
    paged_ranges_add_all(&dataset->live_rows, &selection->rows);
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
    hide(catalog, dataset, &gone);
    paged_ranges_remove_all(&dataset->kept_rows, &gone.rows);
    vec_foreach (rows, &gone.rows)
        release_or_seal(catalog, dataset, *rows);
    selection_free(&gone);
}

static void drop_from(struct catalog *catalog, struct dataset *dataset, const struct ranges *chunks)
{
    struct ranges rows = {0};
    vec_foreach (run, chunks) {
        discard(catalog, dataset, *run, 0);
        ranges_add(&rows, rows_near_remnants(dataset, *run));
    }
    drop_remnants(catalog, dataset, &rows);
    vec_free(&rows);
}

void catalog_drop_from(struct catalog *catalog, struct dataset *dataset,
                       const struct ranges *chunks)
{
    drop_from(catalog, dataset, chunks);
    end_releasing(catalog);
}

void catalog_drop(struct catalog *catalog, const struct ranges *chunks)
{
    vec_foreach (dataset, &catalog->datasets)
        if (dataset_has_chunks(*dataset))
            drop_from(catalog, *dataset, chunks);
    end_releasing(catalog);
}

void catalog_abandon(struct catalog *catalog, const struct datasets *datasets)
{
    struct range all = {0, UINT64_MAX};
    vec_foreach (at, datasets) {
        struct dataset *dataset = *at;
        remove_counted(&catalog->run.committed, dataset, &dataset->chunks, all);
        remove_counted(&catalog->run.protected, dataset, &dataset->once_complete, all);
        unmark_remnants(catalog, dataset, &(struct ranges){&all, 1, 1});
        const struct tile *tile;
        table_foreach (tile, number, &dataset->tiles, all.start, all.stop)
            release(catalog, dataset, tile);
    }
    end_releasing(catalog);
}

void catalog_rollback(struct catalog *catalog, uint64_t first)
{
    catalog->epoch++;
    if (first >= catalog_chunk_end(catalog))
        return; /* an empty shelf would only make the user undo twice */
    catalog->shelves++;
    struct datasets scope = {0};
    catalog_scope(catalog, catalog->shelves, &scope);
    vec_foreach (dataset, &scope) {
        shelve_remnants(*dataset, first);
        struct selection shelved = {0};
        struct slot *slot;
        table_foreach (slot, chunk, &(*dataset)->slots, first, UINT64_MAX) {
            if (slot->shelf == 0) {
                slot->shelf = catalog->shelves;
                select_slot(&shelved, chunk, slot);
            }
        }
        hide(catalog, *dataset, &shelved);
        selection_free(&shelved);
    }
    vec_free(&scope);
}

void catalog_undo(struct catalog *catalog)
{
    assert(catalog->shelves > 0);
    struct ranges chunks = {0};
    catalog_plan_undo(catalog, &chunks, NULL);
    vec_foreach (dataset, &catalog->datasets) {
        struct selection restored = {0};
        struct slot *slot;
        table_foreach (slot, chunk, &(*dataset)->slots, 0, UINT64_MAX) {
            if (slot->shelf == catalog->shelves && ranges_contain(&chunks, chunk)) {
                slot->shelf = 0;
                select_slot(&restored, chunk, slot);
            }
        }
        show(catalog, *dataset, &restored);
        selection_free(&restored);
        discard(catalog, *dataset, (struct range){0, UINT64_MAX}, catalog->shelves);
        ranges_remove(&(*dataset)->scope, (struct range){catalog->shelves, UINT64_MAX});
    }
    restore_remnants(catalog);
    vec_free(&chunks);
    end_releasing(catalog);
    catalog->shelves--;
    catalog->epoch++;
}

void catalog_forget(struct catalog *catalog)
{
    vec_foreach (dataset, &catalog->datasets) {
        discard(catalog, *dataset, (struct range){0, UINT64_MAX}, 1);
        drop_remnants(catalog, *dataset, &(*dataset)->shelved_remnant_rows);
        vec_free(&(*dataset)->scope);
    }
    end_releasing(catalog);
    catalog->shelves = 0;
}
