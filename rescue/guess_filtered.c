/* Compressed tiles are found as streams. What is left to infer is which of those are older copies,
 * and where the row of them ends. */
#include "rescue/guess_search.h"

#define PARTIAL_LIMIT 256 /* of the latest tiles that end in fill */
#define RARITY 8          /* with more than one such tile in this many, the data is just sparse */

struct stream_list {
    struct stream *items;
    size_t count, capacity;
};

/* A tile of several rows is stored anew each time that it gains some, and the older copy may stay.
 * That has the same first row, and ends with more fill. */
static void drop_older_copy(struct stream_list *list, struct stream_list *partial,
                            const struct stream *newer)
{
    for (size_t i = partial->count; i-- > 0;) {
        const struct stream old = partial->items[i];
        if (old.first_row != newer->first_row || old.used_rows >= newer->used_rows)
            continue;
        vec_erase(partial, i, 1);
        size_t at = list->count - 1;
        while (list->items[at].space.start != old.space.start)
            at--;
        vec_erase(list, at, 1);
        return;
    }
}

static void add_stream(const struct search *search, struct stream_list *list,
                       struct stream_list *partial, struct stream stream)
{
    drop_older_copy(list, partial, &stream);
    vec_push(list, stream);
    if (partial->count == PARTIAL_LIMIT)
        vec_erase(partial, 0, 1);
    if (stream.used_rows > 0 && stream.used_rows < search->array->tile[0])
        vec_push(partial, stream);
}

/* Where few tiles end in fill, one that does and has unused space after it is in the place that an
 * older copy had left. It is an early copy itself: of the last tile, if it is the only one. */
static void drop_early_copies(const struct search *search, struct stream_list *list,
                              const struct stream_list *partial)
{
    size_t at = list->count;
    for (size_t i = partial->count; i-- > 0 && partial->count * RARITY <= list->count;) {
        const struct stream copy = partial->items[i];
        do
            at--;
        while (list->items[at].space.start != copy.space.start);
        bool is_listed = search->before != NULL && copy.space.start == search->before->address;
        bool is_last = at + 1 == list->count && search->after == NULL;
        if (is_listed || is_last ||
            (at + 1 < list->count && list->items[at + 1].space.start == copy.space.stop))
            continue;
        vec_erase(list, at, 1);
        if (partial->count == 1 && search->after == NULL)
            vec_push(list, copy);
    }
}

/* The most that may lie between two compressed tiles without being a third, or other data. */
static uint64_t widest_gap(const struct search *search, uint64_t number)
{
    uint64_t nodes = index_growth(search->index, number), copies = 0;
    if (search->array->tile[0] > 1) { /* early copies come before the nodes, and blur the count */
        for (uint64_t near = number - MIN(number, 2); near <= number + 1; near++)
            nodes += near != number ? index_growth(search->index, near) : 0;
        copies = nodes > 0 ? search->array->tile_size : 0;
    }
    return nodes + copies + (nodes > 0 ? 2 * ALLOCATION_BLOCK : ALLOCATION_BLOCK - 1);
}

/* After the last flush, a large node must have left a gap beside the tile that needed it. If one
 * has not, only the tiles before the previous gap stand. Returns how many do. */
static size_t count_consistent(const struct search *search)
{
    const struct found_tile *tiles = search->tiles.items;
    uint64_t flushed_end = search->terrain->survivors->flushed_end;
    size_t confirmed = 0;
    bool any_gap = false;
    for (size_t i = 0; i < search->tiles.count; i++) {
        uint64_t start = i > 0 ? tiles[i - 1].address + tiles[i - 1].size : search->space.start;
        /* The flush wrote the nodes for the tile after it, unless that is the very first. */
        bool flushed = start <= flushed_end && tiles[i].number > 0;
        if (flushed || tiles[i].address < flushed_end ||
            tiles[i].address >= start + ALLOCATION_BLOCK) {
            confirmed = i;
            any_gap = true;
        } else if (index_growth(search->index, tiles[i].number) >= ALLOCATION_BLOCK &&
                   !(any_gap && confirmed + 1 == i && search->array->tile[0] > 1)) {
            return confirmed;
        }
    }
    return search->tiles.count;
}

/* Lists the streams that follow each other, after that of the tile before. Returns the number of
 * the first. */
static uint64_t list_streams(const struct search *search, struct stream_list *list)
{
    const struct terrain *terrain = search->terrain;
    struct stream_list partial = {0};
    struct stream stream;
    const struct found_tile *before = search->before;
    if (before != NULL &&
        streams_find(terrain->streams, search->array,
                     (struct range){before->address, before->address + 1}, &stream))
        add_stream(search, list, &partial, stream);
    uint64_t first = search->numbers.start - list->count, skipped = 0;
    for (struct range rest = search->space; range_size(rest) > 0;) {
        uint64_t number = first + list->count, widest = widest_gap(search, number);
        if (skipped > widest)
            break;
        struct range room = terrain_next_free(terrain, rest);
        bool lenient = search->request.contested || room.start < terrain->survivors->flushed_end;
        if (!lenient)
            room.stop = MIN(room.stop, room.start + widest + 1 - skipped);
        if (streams_find(terrain->streams, search->array, room, &stream) &&
            !ranges_touch(terrain->taken, stream.space)) {
            add_stream(search, list, &partial, stream);
            rest.start = MIN(stream.space.stop, rest.stop);
            skipped = 0;
        } else {
            skipped += lenient ? 0 : range_size(room);
            rest.start = room.stop;
        }
    }
    drop_early_copies(search, list, &partial);
    vec_free(&partial);
    return first;
}

void search_filtered(struct search *search)
{
    struct stream_list list = {0};
    search->numbers.start = list_streams(search, &list);
    vec_foreach (stream, &list) {
        if (search->before != NULL && stream->space.start == search->before->address)
            search->numbers.start++;
        else
            search_add(search, stream->space, TILE_SOUND);
    }
    size_t count = count_consistent(search);
    count = MIN(count, range_size(search->numbers));
    search->contradicted = count < search->tiles.count;
    search->tiles.count = count;
    vec_free(&list);
}
