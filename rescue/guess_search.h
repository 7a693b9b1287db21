/* The search for tiles of consecutive numbers, which guess.c makes for each hole in an index. */
#ifndef RESCUE_GUESS_SEARCH_H
#define RESCUE_GUESS_SEARCH_H

#include "rescue/guess.h"

/* How much is read to get a first idea of what follows the last flush. */
#define SAMPLE_SIZE (64 * MIB)

struct search {
    const struct index *index;
    const struct array *array;
    const struct terrain *terrain;
    struct guess_request request;
    struct range numbers, space;
    const struct found_tile *before, *after; /* the listed tiles around them, or NULL */
    struct found_tiles tiles;                /* with TILE_BAD for those that were wiped */
    size_t confirmed;                        /* how many of them stand, whatever follows */
    bool contradicted;
};

static inline uint64_t search_next_number(const struct search *search)
{
    return search->numbers.start + search->tiles.count;
}

static inline void search_add(struct search *search, struct range place, enum tile_state state)
{
    struct found_tile tile = {
        search_next_number(search), place.start, (uint32_t)range_size(place), 0, true, state};
    vec_push(&search->tiles, tile);
}

/* The first space within `within` that nothing has taken, which is empty if there is none. */
static inline struct range terrain_next_free(const struct terrain *terrain, struct range within)
{
    const struct ranges *taken = terrain->taken;
    size_t next = ranges_seek(taken, within.start);
    if (next < taken->count && taken->items[next].start <= within.start) {
        within.start = MIN(taken->items[next].stop, within.stop);
        next++;
    }
    if (next < taken->count)
        within.stop = MAX(within.start, MIN(within.stop, taken->items[next].start));
    return within;
}

/* Both fill in `tiles` and `contradicted`. The second may start one number earlier, with a fuller
 * copy of the tile before. */
void search_plain(struct search *search);
void search_filtered(struct search *search);

#endif
