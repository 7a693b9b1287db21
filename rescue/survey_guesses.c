#include "rescue/survey_guesses.h"

#include "daemon/format/zeros.h"
#include "rescue/report.h"

/* Each candidate costs a pass over the unflushed data. */
#define CANDIDATE_LIMIT 16

/* A dataset that may own data which nothing lists. */
struct candidate {
    const struct found_dataset *dataset;
    const struct index *index;
    bool broken;    /* some from before the last flush */
    bool unflushed; /* some from after it */
    bool unknowable;
    struct guess guess;
};

struct candidates {
    struct candidate *items;
    size_t count, capacity;
};

static void take(struct terrain *terrain, const struct ranges *space)
{
    ranges_add_all(terrain->taken, space);
    ranges_add_all(terrain->data, space);
}

void survey_guesses_accept(struct inspection *inspection, const struct found_tiles *tiles,
                           struct terrain *terrain)
{
    inspection_infer_tiles(inspection, tiles);
    struct ranges space = index_data_space(inspection_index(inspection));
    take(terrain, &space);
    vec_free(&space);
}

void survey_guesses_accept_place(struct inspection *inspection, uint64_t address,
                                 struct terrain *terrain)
{
    inspection_infer_place(inspection, address);
    survey_guesses_accept(inspection, &(struct found_tiles){0}, terrain);
}

/* Whether nothing on the disk tells the data of one from that of the other. */
static bool look_alike(const struct candidate *a, const struct candidate *b)
{
    const struct array *first = a->index->array, *second = b->index->array;
    if (first->storage != second->storage || array_is_filtered(first) != array_is_filtered(second))
        return false;
    bool both_broken = a->broken && b->broken;
    return (both_broken || (a->unflushed && b->unflushed)) &&
           (first->tile_size == second->tile_size || (both_broken && !array_is_filtered(first)));
}

static void find_unknowable(struct candidates *candidates)
{
    vec_foreach (a, candidates) {
        a->unknowable = candidates->count > CANDIDATE_LIMIT;
        for (size_t i = 0; i < candidates->count && !a->unknowable; i++)
            a->unknowable = a != &candidates->items[i] && look_alike(a, &candidates->items[i]);
    }
}

static struct candidates find_candidates(const struct inventory *inventory,
                                         const struct terrain *terrain)
{
    /* A store places its tiles in its own way. */
    struct range past = {terrain->survivors->flushed_end, draft_stored_end(terrain->draft)};
    bool tail = !inventory->was_store && past.start < past.stop &&
                zeros_count_unlisted(terrain->draft, terrain->taken, past) >= SPARE_BYTES_LIMIT;
    struct candidates candidates = {0};
    vec_foreach (dataset, &inventory->datasets) {
        const struct index *index = inspection_index(dataset->inspection);
        bool unflushed =
            tail && guess_has_room(index) && (!dataset->modelled || dataset->open_ended);
        bool lacks = index->tiles.count < index->array->grid[0] * index->array->columns;
        bool broken = (index->bad_nodes > 0 || dataset->modelled) && (lacks || dataset->open_ended);
        if (unflushed || broken)
            vec_push(&candidates, (struct candidate){.dataset = dataset,
                                                     .index = index,
                                                     .broken = broken,
                                                     .unflushed = unflushed});
    }
    find_unknowable(&candidates);
    return candidates;
}

/* A dataset whose last tiles are older than the newest header was finished before the flush. */
void survey_guesses_doubt(const struct inventory *inventory, struct terrain *terrain, bool accept)
{
    struct candidates candidates = find_candidates(inventory, terrain);
    uint64_t newest = 0;
    vec_foreach (dataset, &inventory->datasets)
        newest = MAX(newest, inspection_index(dataset->inspection)->array->object.address);
    vec_foreach (candidate, &candidates) {
        const struct index *index = candidate->index;
        size_t first = index->tiles.count - MIN(index->tiles.count, index->array->columns);
        for (size_t i = index->tiles.count; candidate->unflushed && i-- > first;) {
            const struct found_tile tile = index->tiles.items[i];
            if (tile.address < newest || tile.address >= terrain->survivors->flushed_end ||
                !guess_doubts_tile(index->array, &tile, terrain,
                                   MIN(candidates.count, CANDIDATE_LIMIT)))
                continue;
            bool replace = accept && !candidate->unknowable;
            inspection_doubt_tile(candidate->dataset->inspection, i, replace);
            if (replace)
                ranges_remove(terrain->taken, found_tile_space(&tile));
        }
    }
    vec_free(&candidates);
}

void survey_guesses_take_strays(const struct inventory *inventory, struct terrain *terrain)
{
    struct candidates candidates = find_candidates(inventory, terrain);
    vec_foreach (candidate, &candidates) {
        if (!candidate->broken || candidate->unknowable)
            continue;
        struct found_tiles tiles = guess_strays(candidate->index, terrain);
        if (tiles.count > 0)
            survey_guesses_accept(candidate->dataset->inspection, &tiles, terrain);
        vec_free(&tiles);
    }
    vec_free(&candidates);
}

/* Plain data proves nothing about its owner, so where it would suit two, neither gets it. */
static void try_tiled(struct candidates *candidates, const struct terrain *terrain, bool filtered,
                      bool accept)
{
    size_t rivals = 0, takers = 0;
    vec_foreach (candidate, candidates)
        rivals += candidate->unflushed;
    vec_foreach (candidate, candidates) {
        const struct array *array = candidate->index->array;
        if (array->storage != STORAGE_TILED || array_is_filtered(array) != filtered ||
            candidate->unknowable)
            continue;
        /* The heaps that such tiles point to are written only by a flush. */
        bool unflushed = candidate->unflushed && !array_uses_heaps(array);
        struct guess_request request = {
            candidate->broken, unflushed || candidate->dataset->open_ended, rivals > 1, !accept};
        if (unflushed || candidate->broken)
            candidate->guess = guess_tiles(candidate->index, terrain, request);
        takers += !filtered && candidate->guess.tiles.count > 0;
    }
    vec_foreach (candidate, candidates)
        candidate->unknowable |= takers > 1 && candidate->guess.tiles.count > 0;
}

static void offer(const struct candidate *candidate, bool fits, json_t *report,
                  struct advice *advice)
{
    report_add(report, "notes",
               "%s: rows that nothing lists may still lie in the order of their writing. repair "
               "--guess infers where.",
               candidate->dataset->path);
    advice->guess_fits = fits && (advice->guess_fits || !advice->can_guess);
    advice->can_guess = true;
}

/* Returns whether anything was found. */
static bool conclude_tiled(struct candidates *candidates, struct terrain *terrain, bool accept,
                           json_t *report, struct advice *advice)
{
    bool any = false;
    vec_foreach (candidate, candidates) {
        struct guess *guess = &candidate->guess;
        bool found = guess->tiles.count > 0 && !candidate->unknowable;
        if (found && accept)
            survey_guesses_accept(candidate->dataset->inspection, &guess->tiles, terrain);
        else if (found)
            offer(candidate, !guess->partial && array_can_grow(candidate->index->array), report,
                  advice);
        any |= found;
        vec_free(&guess->tiles);
    }
    return any;
}

static bool try_contiguous(const struct candidate *candidate, struct terrain *terrain, bool accept,
                           json_t *report, struct advice *advice)
{
    const struct array *array = candidate->index->array;
    if (array->storage != STORAGE_CONTIGUOUS || array_uses_heaps(array))
        return false;
    uint64_t address = guess_contiguous(array, terrain);
    if (address != ADDRESS_NONE && accept)
        survey_guesses_accept_place(candidate->dataset->inspection, address, terrain);
    else if (address != ADDRESS_NONE)
        offer(candidate, true, report, advice);
    return address != ADDRESS_NONE;
}

static void report_unknowable(const struct candidates *candidates, bool found, json_t *report)
{
    VEC(const char *) paths = {0};
    vec_foreach (candidate, candidates)
        if (candidate->unknowable || (!found && candidate->unflushed))
            vec_push(&paths, candidate->dataset->path);
    if (paths.count > 1)
        report_add(report, "notes",
                   "Data that nothing lists may be that of %s, of %s%s. Which is whose cannot be "
                   "known from this file, so it is not guessed.",
                   paths.items[0], paths.items[1], paths.count > 2 ? " or of others" : "");
    vec_free(&paths);
}

void survey_guesses(const struct inventory *inventory, struct terrain *terrain, bool accept,
                    json_t *report, struct advice *advice)
{
    struct candidates candidates = find_candidates(inventory, terrain);
    bool found = false;
    /* Compressed tiles go first, since they prove what they are. */
    for (int filtered = 1; filtered >= 0; filtered--) {
        try_tiled(&candidates, terrain, filtered, accept);
        found |= conclude_tiled(&candidates, terrain, accept, report, advice);
    }
    if (candidates.count == 1)
        found |= try_contiguous(&candidates.items[0], terrain, accept, report, advice);
    report_unknowable(&candidates, found, report);
    vec_free(&candidates);
}
