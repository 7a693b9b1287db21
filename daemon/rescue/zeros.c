/* Plain data has no checksum, but space that was set aside for it and never written reads as zeros.
 */
#include "daemon/rescue/child.h"
#include "daemon/rescue/patient.h"

#include <unistd.h>

#define TELLING_TILE_SIZE 512
#define SEARCHED_BYTES (64 * MIB)

/* Contiguous data has no index, but the file system knows which blocks were never written. */
static void find_hole(struct draft *draft, struct patient *patient)
{
    const struct array *array = &patient->array;
    uint64_t row_size = array_row_size(array);
    if (row_size == 0 || !draft_holds(draft, array->address, array->size))
        return;
    off_t start = (off_t)(draft->base + array->address), stop = start + (off_t)array->size;
    off_t written = start;
    /* The last block may be shared with whatever follows. */
    off_t last_block = (off_t)block_floor((uint64_t)stop);
    for (off_t data; (data = lseek(draft->fd, written, SEEK_DATA)) >= 0 && data < last_block;)
        written = lseek(draft->fd, data, SEEK_HOLE);
    if (written <= start || written >= last_block)
        return;

    uint8_t bytes[BLOCK];
    draft_read(draft, (uint64_t)last_block - draft->base, bytes, BLOCK);
    if (memcmp(bytes, (uint8_t[BLOCK]){0}, (size_t)(stop - last_block)) != 0)
        return;
    uint64_t used = (uint64_t)(written - start), step = MIN(used, BLOCK);
    draft_read(draft, array->address + used - step, bytes, step);
    for (; step > 0 && bytes[step - 1] == 0; step--)
        used--;
    if (used > 0)
        ranges_add(&patient->blank, (struct range){divide_up(used, row_size), array->rows});
}

static bool is_zeros(struct draft *draft, const struct found_tile *tile)
{
    static const uint8_t zeros[16 * BLOCK];
    uint8_t bytes[sizeof zeros];
    for (uint64_t at = 0; at < tile->size; at += sizeof bytes) {
        size_t size = MIN(sizeof bytes, tile->size - at);
        draft_read(draft, tile->address + at, bytes, size);
        child_progress();
        if (memcmp(bytes, zeros, size) != 0)
            return false;
    }
    return true;
}

/* After a power cut an index may list tiles that never left the page cache. A longer run of
 * zeros than we search, or one with no data before it, is taken to be meant. */
static void find_zero_tiles(struct draft *draft, struct patient *patient)
{
    const struct found_tile *tiles = patient->index.tiles.items;
    size_t count = patient->index.tiles.count, first = count;
    for (uint64_t spent = 0; first > 0 && is_zeros(draft, &tiles[first - 1]); first--) {
        if (spent > SEARCHED_BYTES)
            return;
        spent += patient->array.tile_size;
    }
    for (size_t i = first; first > 0 && i < count; i++)
        ranges_add(&patient->blank, patient_tile_rows(patient, tiles[i].number));
}

void patient_find_zeros(struct draft *draft, struct patient *patient)
{
    const struct array *array = &patient->array;
    if (array->storage == STORAGE_CONTIGUOUS)
        find_hole(draft, patient);
    else if (!array_is_filtered(array) && array->tile_size >= TELLING_TILE_SIZE)
        find_zero_tiles(draft, patient);
}
