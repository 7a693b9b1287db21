#include "rescue/zeros.h"

#include "daemon/adopt/child.h"

#include <errno.h>
#include <unistd.h>

#define TELLING_TILE_SIZE 512
/* Small numbers start or end with zeros, so a run must cover this much data to mean anything. */
#define TELLING_OVERLAP 16
#define SEARCHED_BYTES (64 * MIB)
#define STEP (16 * KIB)

/* The first address from `from` on that is not in a hole of the file. */
static uint64_t skip_hole(const struct draft *draft, uint64_t from)
{
    off_t data = lseek(draft->fd, (off_t)(draft->base + from), SEEK_DATA);
    if (data < 0)
        return errno == ENXIO ? MAX(from, draft->stored_end) : from;
    return (uint64_t)data - draft->base;
}

/* Where the zeros at the start of `space` stop. What cannot be read is not zeros. */
static uint64_t leading_zeros_stop(struct draft *draft, struct range space)
{
    uint8_t bytes[STEP];
    for (uint64_t at = skip_hole(draft, space.start); at < space.stop;
         at = skip_hole(draft, at + STEP)) {
        uint64_t size = MIN(STEP, space.stop - at);
        if (draft_read_data(draft, at, bytes, size) != 0)
            return at;
        for (uint64_t i = 0; i < size; i++)
            if (bytes[i] != 0)
                return at + i;
        child_progress();
    }
    return space.stop;
}

/* Where the zeros at the end of `space` start, or ADDRESS_NONE if finding out would take reading
 * more than `limit` bytes. */
static uint64_t trailing_zeros_start(struct draft *draft, struct range space, uint64_t limit)
{
    uint8_t bytes[STEP];
    uint64_t at = space.stop, spent = 0;
    for (uint64_t leap = STEP; at > space.start && spent <= limit;) {
        uint64_t from = at - MIN(leap, at - space.start);
        if (skip_hole(draft, from) >= at) {
            at = from;
            leap *= 2;
        } else if (leap > STEP) {
            leap = STEP;
        } else {
            if (draft_read_data(draft, from, bytes, at - from) != 0)
                return at;
            for (spent += STEP; at > from; at--)
                if (bytes[at - from - 1] != 0)
                    return at;
        }
        child_progress();
    }
    return at == space.start ? at : ADDRESS_NONE;
}

bool zeros_fill(struct draft *draft, struct range space)
{
    return leading_zeros_stop(draft, space) == space.stop;
}

static uint64_t overlap_size(const struct ranges *set, struct range range)
{
    uint64_t size = 0;
    for (size_t i = ranges_seek(set, range.start); i < set->count; i++) {
        if (set->items[i].start >= range.stop)
            break;
        size += range_size(range_overlap(set->items[i], range));
    }
    return size;
}

bool zeros_reach_into(const struct ranges *wiped, struct range space)
{
    return overlap_size(wiped, space) >= MIN(range_size(space), TELLING_OVERLAP);
}

/* Zeros that replaced part of a structure, and reach beyond it, cover its start or its end. */
static struct range run_through(struct draft *draft, struct range damage)
{
    uint64_t size = MIN(range_size(damage), CHECKSUM_SIZE);
    struct range probe = {damage.start, damage.start + size};
    if (!zeros_fill(draft, probe))
        probe = (struct range){damage.stop - size, damage.stop};
    if (!zeros_fill(draft, probe))
        return (struct range){0};
    return (struct range){trailing_zeros_start(draft, (struct range){0, probe.start}, UINT64_MAX),
                          leading_zeros_stop(draft, (struct range){probe.stop, draft->stored_end})};
}

struct wiped_space zeros_find_wiped(struct draft *draft, const struct ranges *data)
{
    struct wiped_space wiped = {0};
    vec_foreach (damage, &draft->damage) {
        if (ranges_touch(&wiped.all, *damage))
            continue;
        struct range run = run_through(draft, *damage);
        ranges_add(&wiped.all, run);
        if (overlap_size(data, run) >= TELLING_OVERLAP)
            ranges_add(&wiped.over_data, run);
    }
    return wiped;
}

static void mark_wiped_tiles(struct examination *examination, struct patient *patient,
                             const struct ranges *wiped)
{
    bool filtered = array_is_filtered(&patient->array);
    vec_foreach (tile, &patient->index.tiles) {
        struct range space = {tile->address, tile->address + tile->size};
        if (!ranges_touch(wiped, space))
            continue;
        if (filtered)
            patient_read_tile(examination, patient, tile);
        bool vouched = filtered && tile->state == TILE_SOUND && !zeros_reach_into(wiped, space);
        if (tile->state != TILE_BAD && !vouched)
            ranges_add(&patient->wiped, patient_tile_rows(patient, tile->number));
    }
}

void zeros_mark_wiped(struct examination *examination, struct patient *patient,
                      const struct ranges *wiped)
{
    const struct array *array = &patient->array;
    mark_wiped_tiles(examination, patient, wiped);
    uint64_t row_size = array_row_size(array);
    if (array->storage != STORAGE_CONTIGUOUS || array->address == ADDRESS_NONE || row_size == 0)
        return;
    struct range data = {array->address, array->address + array->rows * row_size};
    for (size_t i = ranges_seek(wiped, data.start); i < wiped->count; i++) {
        struct range hit = range_overlap(wiped->items[i], data);
        if (range_size(hit) == 0)
            break;
        ranges_add(&patient->wiped, (struct range){(hit.start - data.start) / row_size,
                                                   divide_up(hit.stop - data.start, row_size)});
    }
}

/* Contiguous data has no index, but the file system knows which blocks were never written.
 * libhdf5 leaves no such holes in pointers to heaps, but clears them, so that they name nothing. */
static void find_hole(struct draft *draft, struct patient *patient)
{
    const struct array *array = &patient->array;
    uint64_t row_size = array_row_size(array);
    if (row_size == 0 || !draft_holds(draft, array->address, array->size))
        return;
    struct range data = {array->address, array->address + array->size};
    uint64_t zeros = trailing_zeros_start(draft, data, SEARCHED_BYTES);
    if (zeros == ADDRESS_NONE || zeros == data.start)
        return;
    off_t hole = lseek(draft->fd, (off_t)(draft->base + zeros), SEEK_HOLE);
    if (patient_uses_heaps(patient) || (hole >= 0 && (uint64_t)hole < draft->base + data.stop))
        ranges_add(&patient->blank,
                   (struct range){divide_up(zeros - data.start, row_size), array->rows});
}

/* After a power cut an index may list tiles that never left the page cache. A longer run of
 * zeros than we search, or one with no data before it, is taken to be meant. */
static void find_zero_tiles(struct draft *draft, struct patient *patient)
{
    const struct found_tile *tiles = patient->index.tiles.items;
    size_t count = patient->index.tiles.count, first = count;
    for (uint64_t spent = 0; first > 0; first--) {
        const struct found_tile *tile = &tiles[first - 1];
        if (!zeros_fill(draft, (struct range){tile->address, tile->address + tile->size}))
            break;
        if (spent > SEARCHED_BYTES)
            return;
        spent += patient->array.tile_size;
    }
    for (size_t i = first; first > 0 && i < count; i++)
        ranges_add(&patient->blank, patient_tile_rows(patient, tiles[i].number));
}

void zeros_mark_unwritten(struct draft *draft, struct patient *patient)
{
    const struct array *array = &patient->array;
    if (array->storage == STORAGE_CONTIGUOUS)
        find_hole(draft, patient);
    else if (!array_is_filtered(array) && array->tile_size >= TELLING_TILE_SIZE)
        find_zero_tiles(draft, patient);
}
