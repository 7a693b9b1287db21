#include "daemon/rescue/patient.h"

#include "daemon/h5/codec.h"
#include "daemon/rescue/child.h"

#include <fcntl.h>

/* A crash harms the tiles that were written last, so by default only those are read. */
#define NEWEST_BYTES (16 * MIB)
#define NEWEST_BANDS_BYTES (256 * MIB)
#define LOADED_TILE_LIMIT (128 * MIB)
/* Fewer bytes of fill than this, at the very end of a fixed shape, are taken for data. */
#define TELLING_BLANK_SIZE 256

bool patient_can_grow(const struct patient *patient)
{
    return patient->array.max_shape[0] > patient->array.shape[0];
}

struct range patient_tile_rows(const struct patient *patient, uint64_t number)
{
    const struct array *array = &patient->array;
    uint64_t start = number / array->columns * array->tile[0];
    return (struct range){start, MIN(start + array->tile[0], array->rows)};
}

/* How many of the first `size` bytes come before the fill that ends them. */
static uint64_t size_before_fill(const struct array *array, const uint8_t *bytes, uint64_t size)
{
    const struct fields *fill = &array->fill;
    while (size > 0 &&
           bytes[size - 1] == (fill->size > 0 ? fill->bytes[(size - 1) % fill->size] : 0))
        size--;
    return size;
}

/* A tile of several rows is stored as soon as one of them is. Nothing records which, but the others
 * hold the fill value. Where all do, that is evidently what the writer meant. */
static void find_blank_rows(struct patient *patient, uint64_t number, const uint8_t *plain)
{
    const struct array *array = &patient->array;
    struct range rows = patient_tile_rows(patient, number);
    uint64_t row_size = array->tile_size / array->tile[0];
    uint64_t used =
        divide_up(size_before_fill(array, plain, range_size(rows) * row_size), row_size);
    rows.start += used;
    if (used > 0 && range_size(rows) > 0 &&
        (patient_can_grow(patient) || rows.stop < array->rows ||
         range_size(rows) * row_size >= TELLING_BLANK_SIZE))
        ranges_add(&patient->blank, rows);
}

/* libhdf5 reuses the place of a tile that it has rewritten, so a stale entry may lead to another,
 * shorter stream. That would decode without its last byte too. */
static bool decode(const struct schema *schema, const struct found_tile *tile,
                   const uint8_t *stored, uint8_t *plain)
{
    struct error err = {0};
    bool sound = codec_decode(schema, tile->mask, stored, tile->size - 1, plain, &err) != 0 &&
                 codec_decode(schema, tile->mask, stored, tile->size, plain, &err) == 0;
    error_clear(&err);
    return sound;
}

static bool check_tile(struct draft *draft, struct patient *patient, const struct schema *schema,
                       const struct found_tile *tile, bool may_be_partial)
{
    if (tile->size > 2 * schema->tile_size + MIB)
        return false;
    uint8_t *bytes = memory_resize(NULL, tile->size);
    draft_read(draft, tile->address, bytes, tile->size);
    posix_fadvise(draft->fd, (off_t)(draft->base + tile->address), tile->size, POSIX_FADV_DONTNEED);
    bool sound = true;
    if (array_is_filtered(&patient->array)) {
        uint8_t *stored = bytes;
        bytes = memory_resize(NULL, schema->tile_size);
        sound = decode(schema, tile, stored, bytes);
        free(stored);
    }
    if (sound && may_be_partial)
        find_blank_rows(patient, tile->number, bytes);
    free(bytes);
    child_progress();
    return sound;
}

/* Goes back from the last tile. A filtered tile moves when it is rewritten, so the entries of the
 * band before the last can still lead to older contents. */
static void check_tiles(const struct examination *examination, struct patient *patient)
{
    const struct array *array = &patient->array;
    const struct schema schema = {.name = patient->path,
                                  .filters = array->filters,
                                  .element_size = array->element_size,
                                  .tile_size = array->tile_size};
    bool filtered = array_is_filtered(array);
    if (!codec_can_decode(&schema) ||
        (array->tile_size > LOADED_TILE_LIMIT && !examination->read_all)) {
        patient->unchecked = filtered;
        return;
    }
    struct found_tile *tiles = patient->index.tiles.items;
    size_t count = patient->index.tiles.count, kept = count;
    uint64_t partial_bands = examination->unclean && array->tile[0] > 1 ? 1U + filtered : 0;
    uint64_t last_band = UINT64_MAX, spent = 0;
    for (size_t i = count; i-- > 0;) {
        uint64_t band = tiles[i].number / array->columns;
        if (kept == count)
            last_band = band;
        bool partial = last_band - band < partial_bands && spent < NEWEST_BANDS_BYTES;
        bool sound = true;
        if (partial || (filtered && (examination->read_all || spent < NEWEST_BYTES))) {
            sound = check_tile(examination->draft, patient, &schema, &tiles[i], partial);
            spent += sound ? MAX(array->tile_size, BLOCK) : 0;
        }
        if (sound)
            tiles[--kept] = tiles[i];
    }
    patient->undecodable = kept;
    if (kept > 0)
        vec_erase(&patient->index.tiles, 0, kept);
}

void patient_examine(const struct examination *examination, struct patient *patient)
{
    if (patient->array.storage == STORAGE_TILED) {
        index_read(examination->draft, &patient->array, examination->node_capacity,
                   &patient->index);
        check_tiles(examination, patient);
    }
    vec_foreach (tile, &patient->index.tiles)
        patient->salvaged += tile->salvaged;
    if (examination->unclean)
        patient_find_zeros(examination->draft, patient);
}

static struct ranges rows_in_tiles(struct patient *patient)
{
    struct ranges whole = {0};
    uint64_t band = UINT64_MAX, columns = 0;
    vec_foreach (tile, &patient->index.tiles) {
        struct range rows = patient_tile_rows(patient, tile->number);
        columns = rows.start == band ? columns + 1 : 1;
        band = rows.start;
        patient->stored_rows = rows.stop;
        if (columns == patient->array.columns)
            ranges_add(&whole, rows);
    }
    return whole;
}

void patient_count_rows(const struct draft *draft, struct patient *patient)
{
    const struct array *array = &patient->array;
    struct ranges whole = {0};
    uint64_t row_size = array_row_size(array);
    patient->stored_rows = 0;
    if (array->storage == STORAGE_TILED && array->columns > 0) {
        whole = rows_in_tiles(patient);
    } else {
        uint64_t room = draft->stored_end - MIN(array->address, draft->stored_end);
        patient->stored_rows = array->storage == STORAGE_CONTIGUOUS && row_size > 0
                                   ? MIN(array->rows, room / row_size)
                                   : array->rows;
        ranges_add(&whole, (struct range){0, patient->stored_rows});
    }
    vec_free(&patient->absent);
    patient->absent = ranges_gaps(&whole, (struct range){0, array->rows});
    vec_free(&whole);
}

bool patient_is_broken(const struct draft *draft, const struct patient *patient)
{
    const struct array *array = &patient->array;
    if (array->storage == STORAGE_CONTIGUOUS)
        return array->address != ADDRESS_NONE && !draft_holds(draft, array->address, array->size);
    return patient->index.bad_nodes > 0 || patient->index.cut_tiles > 0 || patient->salvaged > 0 ||
           patient->undecodable > 0;
}

void patient_free(struct patient *patient)
{
    index_free(&patient->index);
    array_free(&patient->array);
    vec_free(&patient->absent);
    vec_free(&patient->blank);
    vec_free(&patient->named);
    vec_free(&patient->inferred);
    vec_free(&patient->lost);
    free(patient->path);
    free(patient);
}
