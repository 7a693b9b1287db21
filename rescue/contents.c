/* Reads the values of a dataset: its bytes, through its filters, and on into the heaps. A crash
 * harms what was written last, so unless all is asked for, only the newest values are read. */
#include "daemon/h5/codec.h"
#include "rescue/patient.h"

#define NEWEST_BYTES (16 * MIB) /* of each dataset */
#define FILE_BYTES (64 * MIB)   /* of all plain data and heaps together */
#define LEAST_COST 512          /* of a tile, however small */
#define NEWEST_BANDS_BYTES (256 * MIB)
#define LOADED_TILE_LIMIT (128 * MIB)
#define PIECE_SIZE MIB
/* Fewer bytes of fill than this, at the very end of a fixed shape, are taken for data. */
#define TELLING_BLANK_SIZE 256

/* How much more plain data, or heap, one dataset may read. */
static uint64_t allowance(const struct examination *examination)
{
    if (examination->read_all)
        return UINT64_MAX;
    return MIN(NEWEST_BYTES, FILE_BYTES - MIN(examination->spent, FILE_BYTES));
}

static bool fetch(struct examination *examination, struct patient *patient, struct range space,
                  uint8_t *bytes)
{
    int failure = draft_read_data(examination->draft, space.start, bytes, range_size(space));
    if (failure != 0)
        patient->read_error = failure;
    return failure == 0;
}

/* Plain bytes can only be shown to be readable. */
static bool read_through(struct examination *examination, struct patient *patient,
                         struct range space)
{
    uint8_t *bytes = memory_resize(NULL, MIN(range_size(space), PIECE_SIZE) + 1);
    bool readable = true;
    for (uint64_t at = space.start; at < space.stop && readable; at += PIECE_SIZE)
        readable = fetch(examination, patient, (struct range){at, MIN(at + PIECE_SIZE, space.stop)},
                         bytes);
    free(bytes);
    return readable;
}

static void note_value(struct patient *patient, enum value_state state, uint64_t row)
{
    if (state != VALUE_SOUND)
        ranges_add(state == VALUE_UNREAD ? &patient->unread : &patient->bad_values,
                   (struct range){row, row + 1});
}

/* For elements that lie in order, of which the first is number `first` of the dataset. */
static void check_elements(struct examination *examination, struct patient *patient,
                           const uint8_t *bytes, uint64_t first, uint64_t count)
{
    const struct datatype *type = &patient->type;
    uint64_t in_row = patient->array.elements / patient->array.rows;
    for (uint64_t i = count; i-- > 0;)
        note_value(patient, heaps_check(examination->heaps, type, bytes + i * type->size),
                   (first + i) / in_row);
}

static bool check_elements_at(struct examination *examination, struct patient *patient,
                              struct range space)
{
    uint64_t size = patient->type.size, step = MAX(PIECE_SIZE / size, 1) * size;
    uint8_t *bytes = memory_resize(NULL, MIN(step, range_size(space)) + 1);
    bool readable = true;
    for (uint64_t at = space.start; at < space.stop && readable; at += step) {
        struct range piece = {at, MIN(at + step, space.stop)};
        readable = fetch(examination, patient, piece, bytes);
        if (readable)
            check_elements(examination, patient, bytes, (at - patient->array.address) / size,
                           range_size(piece) / size);
    }
    free(bytes);
    return readable;
}

static void check_contiguous(struct examination *examination, struct patient *patient)
{
    const struct array *array = &patient->array;
    uint64_t row_size = array_row_size(array);
    if (row_size == 0)
        return;
    uint64_t stop = patient_rows_on_disk(examination->draft, patient);
    uint64_t start = stop - MIN(stop, allowance(examination) / row_size);
    ranges_add(&patient->unread, (struct range){0, start});
    examination->spent += (stop - start) * row_size;
    uint64_t step = MAX(PIECE_SIZE / row_size, 1);
    for (uint64_t row = start; row < stop; row += step) {
        struct range rows = {row, MIN(row + step, stop)};
        struct range space = {array->address + rows.start * row_size,
                              array->address + rows.stop * row_size};
        bool readable = patient_uses_heaps(patient) ? check_elements_at(examination, patient, space)
                                                    : read_through(examination, patient, space);
        if (!readable)
            ranges_add(&patient->unreadable, rows);
    }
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

/* Gives how far a tile reaches into the shape along each axis. */
static void measure_extent(const struct array *array, uint64_t number, uint64_t *extent)
{
    array_tile_position(array, number, extent);
    for (unsigned axis = 0; axis < array->rank; axis++)
        extent[axis] =
            MIN(array->tile[axis], array->shape[axis] - extent[axis] * array->tile[axis]);
}

static bool is_within(const struct array *array, const uint64_t *extent, uint64_t element)
{
    for (unsigned axis = array->rank; axis-- > 0; element /= array->tile[axis])
        if (element % array->tile[axis] >= extent[axis])
            return false;
    return true;
}

/* The bytes of a tile up to the end of its last element within the shape. */
static uint64_t needed_size(const struct array *array, uint64_t number)
{
    uint64_t extent[RANK_LIMIT] = {0}, last = 0;
    measure_extent(array, number, extent);
    for (unsigned axis = 0; axis < array->rank; axis++)
        last = last * array->tile[axis] + extent[axis] - 1;
    return (last + 1) * array->element_size;
}

static void check_tile_elements(struct examination *examination, struct patient *patient,
                                uint64_t number, const uint8_t *plain)
{
    const struct array *array = &patient->array;
    uint64_t extent[RANK_LIMIT] = {0}, size = array->element_size;
    measure_extent(array, number, extent);
    uint64_t first_row = patient_tile_rows(patient, number).start;
    uint64_t in_row = array->tile_size / size / array->tile[0];
    for (uint64_t i = array->tile_size / size; i-- > 0;)
        if (is_within(array, extent, i))
            note_value(patient, heaps_check(examination->heaps, &patient->type, plain + i * size),
                       first_row + i / in_row);
}

/* Programs that compress tiles themselves may pad them, or leave out what overhangs the shape.
 * libhdf5 reads those, so the schema has room to spare. */
static struct schema schema_for(const struct patient *patient)
{
    const struct array *array = &patient->array;
    return (struct schema){.name = patient->path,
                           .filters = array->filters,
                           .element_size = array->element_size,
                           .tile_size = array->tile_size + MIN(array->tile_size + BLOCK, MIB)};
}

/* Gives the number of plain bytes, or 0. */
static uint64_t unfilter(const struct schema *schema, const struct found_tile *tile,
                         const uint8_t *stored, size_t size, uint8_t *plain)
{
    struct error err = {0};
    size_t plain_size = 0;
    bool valid = codec_unfilter(schema, tile->mask, stored, size, plain, &plain_size, &err) == 0;
    error_clear(&err);
    return valid ? plain_size : 0;
}

/* libhdf5 reuses the place of a tile that it has rewritten, so after a crash an entry may lead to
 * another, shorter stream. That would decode without its last byte too. */
static enum tile_state decode(struct examination *examination, struct patient *patient,
                              const struct found_tile *tile, uint8_t *plain)
{
    const struct array *array = &patient->array;
    struct schema schema = schema_for(patient);
    uint64_t size = MIN(tile->size, 2 * schema.tile_size);
    uint8_t *stored = memory_resize(NULL, size);
    if (!fetch(examination, patient, (struct range){tile->address, tile->address + size}, stored)) {
        free(stored);
        return TILE_UNREADABLE;
    }
    bool padded = examination->unclean &&
                  unfilter(&schema, tile, stored, size - 1, plain) == array->tile_size;
    uint64_t plain_size = unfilter(&schema, tile, stored, size, plain);
    free(stored);
    if (plain_size < needed_size(array, tile->number))
        return TILE_BAD;
    if (plain_size < array->tile_size)
        memset(plain + plain_size, 0, array->tile_size - plain_size);
    return padded ? TILE_STALE : TILE_SOUND;
}

static enum tile_state read_tile(struct examination *examination, struct patient *patient,
                                 const struct found_tile *tile, bool may_be_partial)
{
    struct range space = {tile->address, tile->address + tile->size};
    bool filtered = array_is_filtered(&patient->array);
    if (!filtered && !may_be_partial && !patient_uses_heaps(patient))
        return read_through(examination, patient, space) ? TILE_SOUND : TILE_UNREADABLE;

    uint8_t *plain = memory_resize(NULL, schema_for(patient).tile_size);
    enum tile_state state = TILE_SOUND;
    if (filtered)
        state = decode(examination, patient, tile, plain);
    else if (!fetch(examination, patient, space, plain))
        state = TILE_UNREADABLE;
    if (state == TILE_SOUND) {
        if (may_be_partial)
            find_blank_rows(patient, tile->number, plain);
        if (patient_uses_heaps(patient))
            check_tile_elements(examination, patient, tile->number, plain);
    }
    free(plain);
    return state;
}

/* Goes back from the last tile, and further for as long as tiles fail. A filtered tile moves when
 * it is rewritten, so the entries of the band before the last can still lead to older contents. */
static void check_newest_tiles(struct examination *examination, struct patient *patient)
{
    const struct array *array = &patient->array;
    bool filtered = array_is_filtered(array);
    uint64_t partial_bands = examination->unclean && array->tile[0] > 1 ? 1U + filtered : 0;
    uint64_t last_band = UINT64_MAX, spent = 0, cost = MAX(array->tile_size, LEAST_COST);
    uint64_t plain_limit = MIN(allowance(examination), NEWEST_BYTES);
    for (size_t i = patient->index.tiles.count; i-- > 0;) {
        struct found_tile *tile = &patient->index.tiles.items[i];
        uint64_t band = tile->number / array->columns;
        if (spent == 0)
            last_band = band;
        bool partial = last_band - band < partial_bands && spent < NEWEST_BANDS_BYTES;
        bool affordable = filtered ? spent < NEWEST_BYTES : spent + cost <= plain_limit;
        if (!partial && !affordable)
            break;
        tile->state = read_tile(examination, patient, tile, partial);
        if (tile->state != TILE_BAD && tile->state != TILE_STALE)
            spent += cost;
    }
    if (!filtered)
        examination->spent += spent;
}

static void check_tiles(struct examination *examination, struct patient *patient)
{
    if (!patient_can_decode(patient))
        return;
    if (patient->array.tile_size <= LOADED_TILE_LIMIT || examination->read_all)
        check_newest_tiles(examination, patient);
    vec_foreach (tile, &patient->index.tiles) {
        if (tile->state == TILE_UNREAD && examination->read_all)
            tile->state = read_tile(examination, patient, tile, false);
        if (tile->state == TILE_BAD)
            draft_note_damage(examination->draft, tile->address, tile->size);
    }
}

bool patient_can_decode(const struct patient *patient)
{
    struct schema schema = schema_for(patient);
    return codec_can_decode(&schema);
}

void patient_read_tile(struct examination *examination, struct patient *patient,
                       struct found_tile *tile)
{
    if (tile->state != TILE_UNREAD || !patient_can_decode(patient))
        return;
    heaps_set_allowance(examination->heaps, allowance(examination));
    tile->state = read_tile(examination, patient, tile, false);
}

void patient_read_contents(struct examination *examination, struct patient *patient)
{
    const struct array *array = &patient->array;
    uint64_t granted = allowance(examination);
    heaps_set_allowance(examination->heaps, granted);
    if (array->storage == STORAGE_TILED)
        check_tiles(examination, patient);
    else if (array->storage == STORAGE_CONTIGUOUS)
        check_contiguous(examination, patient);
    else if (array->storage == STORAGE_COMPACT && patient_uses_heaps(patient) &&
             array->elements > 0)
        check_elements(examination, patient, array->compact.bytes, 0, array->elements);
    examination->spent += granted - heaps_allowance(examination->heaps);
}
