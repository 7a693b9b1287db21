/* Plain tiles have no mark of their own, so they are counted off from the structures and the gaps
 * around them. */
#include "daemon/format/zeros.h"
#include "rescue/guess_search.h"

#include <assert.h>

#define TELLING_ZEROS 64

/* Where the plain tiles of a free segment start, or ADDRESS_NONE if it holds something else. Zeros
 * may come first, in the rest of a block of metadata, or last, in that of a block of small data. */
static uint64_t fit_segment(const struct search *search, struct range segment)
{
    assert(search->array->tile_size > 0);
    struct draft *draft = search->terrain->draft;
    uint64_t size = search->array->tile_size, spare = range_size(segment) % size;
    bool after_data = ranges_contain(search->terrain->data, segment.start - 1);
    uint64_t reach = MIN(segment.stop, segment.start + MAX(spare, ALLOCATION_BLOCK));
    uint64_t zeros =
        zeros_leading_stop(draft, (struct range){segment.start, reach}) - segment.start;
    if (zeros == range_size(segment) && zeros < MAX(size, ALLOCATION_BLOCK))
        return segment.stop;
    if (segment.stop == draft_stored_end(draft) &&
        segment.stop < search->terrain->survivors->flushed_end)
        return after_data || zeros < TELLING_ZEROS ? segment.start : ADDRESS_NONE; /* it is cut */
    if (!after_data && zeros >= spare)
        return segment.start + spare +
               (zeros < ALLOCATION_BLOCK ? (zeros - spare) / size * size : 0);
    return zeros_fill(draft, (struct range){segment.stop - spare, segment.stop}) ? segment.start
                                                                                 : ADDRESS_NONE;
}

/* Returns where it stopped. A further tile straight after the last would be of another dataset. */
static uint64_t walk_flushed(struct search *search)
{
    const struct terrain *terrain = search->terrain;
    uint64_t size = search->array->tile_size;
    struct range rest =
        range_overlap(search->space, (struct range){0, terrain->survivors->flushed_end});
    while (range_size(rest) > 0 && search_next_number(search) < search->numbers.stop) {
        struct range segment = terrain_next_free(terrain, rest);
        rest.start = segment.stop;
        uint64_t at = range_size(segment) >= size ? fit_segment(search, segment) : segment.stop;
        if (at == ADDRESS_NONE && search->tiles.count > 0) {
            search->contradicted = true;
            break;
        }
        for (; at != ADDRESS_NONE && at + size <= segment.stop; at += size) {
            struct range place = {at, at + size};
            if (search_next_number(search) == search->numbers.stop) {
                search->contradicted = !zeros_fill(terrain->draft, place);
                return at;
            }
            search_add(search, place,
                       zeros_reach_into(terrain->wiped, place) ? TILE_BAD : TILE_UNREAD);
        }
        search->confirmed = search->tiles.count;
    }
    return rest.start;
}

/* How many of the `limit` bytes at `start` are zeros or nodes. */
static uint64_t measure_gap(const struct search *search, uint64_t start, uint64_t limit)
{
    const struct terrain *terrain = search->terrain;
    uint64_t at = start, stop = start + limit;
    while (at < stop && !ranges_contain(terrain->data, at)) {
        const struct survivor *node = survivors_at(terrain->survivors, at);
        struct range room = terrain_next_free(terrain, (struct range){at, stop});
        uint64_t next = room.start > at ? room.start : zeros_leading_stop(terrain->draft, room);
        if (node != NULL && (node->kind == SURVIVOR_TILE_NODE || node->kind == SURVIVOR_TILE_LEAF))
            next = at + index_growth(search->index, 0);
        if (next == at)
            break;
        at = next;
    }
    return MIN(at - start, limit);
}

/* Steps over the nodes before the next tile. Small ones share a block, so that only some leave a
 * gap: `*room` is about how much of that is left. */
static uint64_t skip_nodes(struct search *search, uint64_t at, int64_t *room)
{
    uint64_t growth = index_growth(search->index, search_next_number(search));
    if (growth == 0)
        return at;
    uint64_t needed = growth >= ALLOCATION_BLOCK ? growth : 0;
    uint64_t block = search->array->index == INDEX_BTREE1 ? 0 : ALLOCATION_BLOCK;
    uint64_t found = measure_gap(search, at, needed + block);
    uint64_t gap = found == needed + block ? found : needed;
    *room = (gap > needed ? ALLOCATION_BLOCK : *room) - (int64_t)(growth - needed);
    search->contradicted = found < needed || *room < -ALLOCATION_BLOCK / 2;
    if (!search->contradicted && gap > 0)
        search->confirmed = search->tiles.count;
    return at + gap;
}

static void walk_unflushed(struct search *search, uint64_t at)
{
    const struct terrain *terrain = search->terrain;
    uint64_t size = search->array->tile_size;
    int64_t room = ALLOCATION_BLOCK;
    /* The flush wrote the nodes that the tiles before it needed. */
    bool due = at > terrain->survivors->flushed_end || search_next_number(search) == 0;
    uint64_t zeros =
        zeros_trailing_start(terrain->draft, (struct range){at, search->space.stop}, SAMPLE_SIZE);
    for (; at < MIN(zeros, search->space.stop) && search_next_number(search) < search->numbers.stop;
         due = true) {
        at = due ? skip_nodes(search, at, &room) : at;
        struct range place = {at, at + size};
        if (search->contradicted || place.stop > search->space.stop || at >= zeros)
            break;
        search->contradicted = ranges_touch(terrain->taken, place);
        if (search->contradicted)
            break;
        search_add(search, place, TILE_UNREAD);
        at = place.stop;
    }
    /* With rivals, it takes a gap or an exact end to show that the tiles are these. */
    bool exact = at == search->space.stop;
    search->contradicted |= search->request.contested && !exact;
}

void search_plain(struct search *search)
{
    uint64_t at = walk_flushed(search);
    if (!search->contradicted && at >= search->terrain->survivors->flushed_end &&
        at < search->space.stop)
        walk_unflushed(search, at);
    if (search->contradicted)
        search->tiles.count = search->confirmed;
}
