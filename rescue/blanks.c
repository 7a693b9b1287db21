/* Finds the rows whose zeros are no data: those that were wiped, and those never written. */
#include "daemon/format/zeros.h"
#include "rescue/patient.h"

#define TELLING_TILE_SIZE 512
#define SEARCHED_BYTES (64 * MIB)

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
    uint64_t zeros = zeros_trailing_start(draft, data, SEARCHED_BYTES);
    if (zeros == ADDRESS_NONE || zeros == data.start)
        return;
    if (patient_uses_heaps(patient) || draft_next_hole(draft, zeros) < data.stop)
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
