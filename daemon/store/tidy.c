#include "daemon/store/tidy.h"

#include "daemon/store/foreign.h"
#include "daemon/store/shared_tiles.h"

/* Requests wait while a step reads this much. */
#define STEP_SIZE (8 * MIB)

struct seals {
    struct ranges tiles, tidy;
};

static void seal(struct seals *seals, uint64_t number, bool is_tidy)
{
    ranges_add(&seals->tiles, (struct range){number, number + 1});
    if (is_tidy)
        ranges_add(&seals->tidy, (struct range){number, number + 1});
}

/* Empties `seals`. They change no row, so they are no commit. */
static int record_seals(struct committer *committer, const struct dataset *dataset,
                        struct seals *seals, struct error *err)
{
    uint64_t size = (seals->tiles.count + seals->tidy.count) * RECORD_SIZE_LIMIT;
    int result = size > 0 ? committer_prepare(committer, size, URGENT, err) : 0;
    if (size > 0 && result == 0)
        committer_add(committer, (struct record){RECORD_SEAL, dataset->id,
                                                 .seal = {seals->tiles, seals->tidy}});
    vec_free(&seals->tiles);
    vec_free(&seals->tidy);
    return result;
}

/* Whether a header would show gaps in the tile, none of which has rows that are kept for `undo`. */
static bool shows_gaps(const struct dataset *dataset, uint64_t number, uint64_t length)
{
    struct range visible =
        range_overlap(schema_tile_rows(dataset->schema, number), (struct range){0, length});
    return !paged_ranges_cover(&dataset->live_rows, visible) &&
           paged_ranges_touch(&dataset->live_rows, visible) &&
           !dataset_shelves_any(dataset, visible);
}

/* A start could not tell whether a backup has these rows in a new place, so they never move. */
static struct ranges rows_without_checksums(const struct dataset *dataset)
{
    struct ranges rows = ranges_copy(&dataset->remnant_rows);
    const struct slot *slot;
    table_foreach (slot, chunk, &dataset->slots, 0, UINT64_MAX)
        if ((slot->flags & SLOT_UNCHECKED) != 0)
            ranges_gather(&rows, slot_rows(slot));
    ranges_merge(&rows);
    return rows;
}

/* Reads the tiles of one dataset that are in doubt, until `*budget` bytes are used up. */
static int examine(struct committer *committer, const struct dataset *dataset, uint64_t length,
                   struct tidying *tidying, uint64_t *budget, struct error *err)
{
    const struct catalog *catalog = committer_catalog(committer);
    struct seals seals = {0};
    struct ranges unchecked = {0};
    uint64_t first_budget = *budget;
    const struct tile *tile;
    table_foreach (tile, number, &dataset->tiles, tidying->number, UINT64_MAX) {
        if (*budget == 0 || failure_get(committer_resources(committer)->failure) != NULL)
            break;
        tidying->number = number + 1;
        bool called_tidy = (tile->flags & TILE_TIDY) != 0;
        if (called_tidy
                ? tile->changed <= tidying->trusted
                : committer_tile_is_clean(committer, tile) || !shows_gaps(dataset, number, length))
            continue;
        if (*budget == first_budget) /* few passes get this far */
            unchecked = rows_without_checksums(dataset);
        bool moves = !foreign_pins(catalog, tile) &&
                     !ranges_touch(&unchecked, schema_tile_rows(dataset->schema, number));
        *budget -= MIN(*budget, dataset->schema->tile_size);
        enum scrubbed outcome = shared_scrub(committer, dataset, number, moves);
        if (outcome == SCRUB_NOT_NEEDED)
            seal(&seals, number, true);
        else if (outcome == SCRUB_NOT_DONE && called_tidy)
            seal(&seals, number, false);
    }
    vec_free(&unchecked);
    return record_seals(committer, dataset, &seals, err);
}

static int seal_clean_tiles(struct committer *committer, const struct dataset *dataset,
                            uint64_t length, struct error *err)
{
    struct seals seals = {0};
    const struct tile *tile;
    table_foreach (tile, number, &dataset->tiles, 0, UINT64_MAX) {
        if (committer_tile_is_clean(committer, tile) && shows_gaps(dataset, number, length)) {
            seal(&seals, number, true);
            committer_retire_tile(committer, tile);
        }
    }
    return record_seals(committer, dataset, &seals, err);
}

static int take_step(struct committer *committer, struct tidying *tidying, struct error *err)
{
    const struct catalog *catalog = committer_catalog(committer);
    uint64_t total = catalog_total(catalog);
    uint64_t budget = STEP_SIZE;
    vec_foreach (each, &catalog->datasets) {
        const struct dataset *dataset = *each;
        if (!dataset->schema->shared || dataset->id < tidying->dataset)
            continue;
        if (dataset->id > tidying->dataset)
            *tidying = (struct tidying){tidying->trusted, dataset->id, 0, false};
        if (examine(committer, dataset, catalog_length(dataset, total), tidying, &budget, err) != 0)
            return -1;
        if (budget == 0)
            return 0;
    }
    /* Sealed any sooner, they would be copied by the puts that come between the steps. */
    vec_foreach (dataset, &catalog->datasets)
        if ((*dataset)->schema->shared &&
            seal_clean_tiles(committer, *dataset, catalog_length(*dataset, total), err) != 0)
            return -1;
    tidying->done = true;
    return 0;
}

int tidy_step(struct committer *committer, struct tidying *tidying, struct error *err)
{
    if (!committer_has_new_format(committer)) {
        tidying->done = true;
        return 0;
    }
    int result = take_step(committer, tidying, err);
    return committer_sync(committer, err) == 0 ? result : -1;
}
