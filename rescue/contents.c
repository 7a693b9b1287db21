#include "rescue/contents.h"

#include "daemon/format/attribute.h"
#include "daemon/h5/codec.h"

#include <assert.h>

#define NEWEST_BYTES (16 * MIB) /* of each dataset */
#define FILE_BYTES (64 * MIB)   /* of all plain data and heaps together */
#define LEAST_COST 512          /* of a tile, however small */
#define NEWEST_BANDS_BYTES (256 * MIB)
#define LOADED_TILE_LIMIT (128 * MIB)
#define PIECE_SIZE MIB
/* Fewer bytes of fill than this, at the very end of a fixed shape, are taken for data. */
#define TELLING_BLANK_SIZE 256

struct contents {
    struct draft *draft;
    bool unclean, read_all;
    uint64_t spent; /* bytes of plain data and heaps that were read */
    struct heaps *heaps;
};

/* The reading of one dataset. */
struct check {
    struct contents *contents;
    const struct array *array;
    struct index *index;
    struct suspect_rows *rows;
};

/* How much more plain data, or heap, one dataset may read. */
static uint64_t allowance(const struct contents *contents)
{
    if (contents->read_all)
        return UINT64_MAX;
    return MIN(NEWEST_BYTES, FILE_BYTES - MIN(contents->spent, FILE_BYTES));
}

static bool fetch(const struct check *check, struct range space, uint8_t *bytes)
{
    int failure = draft_read_data(check->contents->draft, space.start, bytes, range_size(space));
    if (failure != 0)
        check->rows->read_error = failure;
    return failure == 0;
}

/* Plain bytes can only be shown to be readable. */
static bool read_through(const struct check *check, struct range space)
{
    uint8_t *bytes = memory_resize(NULL, MIN(range_size(space), PIECE_SIZE) + 1);
    bool readable = true;
    for (uint64_t at = space.start; at < space.stop && readable; at += PIECE_SIZE)
        readable = fetch(check, (struct range){at, MIN(at + PIECE_SIZE, space.stop)}, bytes);
    free(bytes);
    return readable;
}

static void note_value(const struct check *check, enum value_state state, uint64_t row)
{
    if (state != VALUE_SOUND)
        ranges_add(state == VALUE_UNREAD ? &check->rows->unread : &check->rows->bad_values,
                   (struct range){row, row + 1});
}

/* For elements that lie in order, of which the first is number `first` of the dataset. */
static void check_elements(const struct check *check, const uint8_t *bytes, uint64_t first,
                           uint64_t count)
{
    const struct datatype *type = &check->array->type;
    uint64_t in_row = check->array->elements / check->array->rows;
    for (uint64_t i = count; i-- > 0;)
        note_value(check, heaps_check(check->contents->heaps, type, bytes + i * type->size),
                   (first + i) / in_row);
}

static bool check_elements_at(const struct check *check, struct range space)
{
    uint64_t size = check->array->type.size, step = MAX(PIECE_SIZE / size, 1) * size;
    uint8_t *bytes = memory_resize(NULL, MIN(step, range_size(space)) + 1);
    bool readable = true;
    for (uint64_t at = space.start; at < space.stop && readable; at += step) {
        struct range piece = {at, MIN(at + step, space.stop)};
        readable = fetch(check, piece, bytes);
        if (readable)
            check_elements(check, bytes, (at - check->array->address) / size,
                           range_size(piece) / size);
    }
    free(bytes);
    return readable;
}

static void check_contiguous(const struct check *check)
{
    const struct array *array = check->array;
    uint64_t row_size = array_row_size(array);
    if (row_size == 0)
        return;
    uint64_t stop = array_rows_on_disk(check->contents->draft, check->array);
    uint64_t start = stop - MIN(stop, allowance(check->contents) / row_size);
    ranges_add(&check->rows->unread, (struct range){0, start});
    check->contents->spent += (stop - start) * row_size;
    uint64_t step = MAX(PIECE_SIZE / row_size, 1);
    for (uint64_t row = start; row < stop; row += step) {
        struct range rows = {row, MIN(row + step, stop)};
        struct range space = {array->address + rows.start * row_size,
                              array->address + rows.stop * row_size};
        bool readable = array_uses_heaps(check->array) ? check_elements_at(check, space)
                                                       : read_through(check, space);
        if (!readable)
            ranges_add(&check->rows->unreadable, rows);
    }
}

/* A tile of several rows is stored as soon as one of them is. Nothing records which, but the others
 * hold the fill value. Where all do, that is evidently what the writer meant. */
static void find_blank_rows(const struct check *check, uint64_t number, const uint8_t *plain)
{
    const struct array *array = check->array;
    struct range rows = array_tile_rows(check->array, number);
    uint64_t row_size = array->tile_size / array->tile[0];
    assert(row_size > 0);
    uint64_t used =
        divide_up(array_size_before_fill(array, plain, range_size(rows) * row_size), row_size);
    rows.start += used;
    if (used > 0 && range_size(rows) > 0 &&
        (array_can_grow(check->array) || rows.stop < array->rows ||
         range_size(rows) * row_size >= TELLING_BLANK_SIZE))
        ranges_add(&check->rows->blank, rows);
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

static void check_tile_elements(const struct check *check, uint64_t number, const uint8_t *plain)
{
    const struct array *array = check->array;
    uint64_t extent[RANK_LIMIT] = {0}, size = array->element_size;
    measure_extent(array, number, extent);
    uint64_t first_row = array_tile_rows(check->array, number).start;
    uint64_t in_row = array->tile_size / size / array->tile[0];
    for (uint64_t i = array->tile_size / size; i-- > 0;)
        if (is_within(array, extent, i))
            note_value(check,
                       heaps_check(check->contents->heaps, &check->array->type, plain + i * size),
                       first_row + i / in_row);
}

/* Programs that compress tiles themselves may pad them, or leave out what overhangs the shape.
 * libhdf5 reads those, so the schema has room to spare. */
static struct schema schema_for(const struct array *array)
{
    return (struct schema){.filters = array->filters,
                           .element_size = array->element_size,
                           .tile_size = array->tile_size + MIN(array->tile_size + BLOCK, MIB)};
}

static bool can_decode(const struct array *array)
{
    return codec_can_decode(&(struct schema){.filters = array->filters});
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
static enum tile_state decode(const struct check *check, const struct found_tile *tile,
                              uint8_t *plain)
{
    const struct array *array = check->array;
    struct schema schema = schema_for(check->array);
    uint64_t size = MIN(tile->size, 2 * schema.tile_size);
    uint8_t *stored = memory_resize(NULL, size);
    if (!fetch(check, (struct range){tile->address, tile->address + size}, stored)) {
        free(stored);
        return TILE_UNREADABLE;
    }
    bool padded = check->contents->unclean &&
                  unfilter(&schema, tile, stored, size - 1, plain) == array->tile_size;
    uint64_t plain_size = unfilter(&schema, tile, stored, size, plain);
    free(stored);
    if (plain_size < needed_size(array, tile->number))
        return TILE_BAD;
    if (plain_size < array->tile_size)
        memset(plain + plain_size, 0, array->tile_size - plain_size);
    return padded ? TILE_STALE : TILE_SOUND;
}

static enum tile_state read_tile(const struct check *check, const struct found_tile *tile,
                                 bool may_be_partial)
{
    struct range space = found_tile_space(tile);
    bool filtered = array_is_filtered(check->array);
    if (!filtered && !may_be_partial && !array_uses_heaps(check->array))
        return read_through(check, space) ? TILE_SOUND : TILE_UNREADABLE;

    uint8_t *plain = memory_resize(NULL, schema_for(check->array).tile_size);
    enum tile_state state = TILE_SOUND;
    if (filtered)
        state = decode(check, tile, plain);
    else if (!fetch(check, space, plain))
        state = TILE_UNREADABLE;
    if (state == TILE_SOUND) {
        if (may_be_partial)
            find_blank_rows(check, tile->number, plain);
        if (array_uses_heaps(check->array))
            check_tile_elements(check, tile->number, plain);
    }
    free(plain);
    return state;
}

/* Goes back from the last tile, and further for as long as tiles fail. A filtered tile moves when
 * it is rewritten, so the entries of the band before the last can still lead to older contents. */
static void check_newest_tiles(const struct check *check)
{
    const struct array *array = check->array;
    bool filtered = array_is_filtered(array);
    uint64_t partial_bands = check->contents->unclean && array->tile[0] > 1 ? 1U + filtered : 0;
    uint64_t last_band = UINT64_MAX, spent = 0, cost = MAX(array->tile_size, LEAST_COST);
    uint64_t plain_limit = MIN(allowance(check->contents), NEWEST_BYTES);
    for (size_t i = check->index->tiles.count; i-- > 0;) {
        struct found_tile *tile = &check->index->tiles.items[i];
        uint64_t band = tile->number / array->columns;
        if (spent == 0)
            last_band = band;
        bool partial = last_band - band < partial_bands && spent < NEWEST_BANDS_BYTES;
        bool affordable = filtered ? spent < NEWEST_BYTES : spent + cost <= plain_limit;
        if (!partial && !affordable)
            break;
        tile->state = read_tile(check, tile, partial);
        if (tile->state != TILE_BAD && tile->state != TILE_STALE)
            spent += cost;
    }
    if (!filtered)
        check->contents->spent += spent;
}

static void check_tiles(const struct check *check)
{
    if (!can_decode(check->array))
        return;
    if (check->array->tile_size <= LOADED_TILE_LIMIT || check->contents->read_all)
        check_newest_tiles(check);
    vec_foreach (tile, &check->index->tiles) {
        if (tile->state == TILE_UNREAD && check->contents->read_all)
            tile->state = read_tile(check, tile, false);
        if (tile->state == TILE_BAD)
            draft_note_damage(check->contents->draft, tile->address, tile->size);
    }
}

struct contents *contents_new(struct draft *draft, bool unclean, bool read_all)
{
    struct contents contents = {draft, unclean, read_all, 0, heaps_new(draft)};
    return memory_copy(&contents, sizeof contents);
}

void contents_free(struct contents *contents)
{
    heaps_free(contents->heaps);
    free(contents);
}

void contents_check(struct contents *contents, struct index *index, struct suspect_rows *rows)
{
    const struct array *array = index->array;
    struct check check = {contents, array, index, rows};
    uint64_t granted = allowance(contents);
    heaps_set_allowance(contents->heaps, granted);
    if (array->storage == STORAGE_TILED)
        check_tiles(&check);
    else if (array->storage == STORAGE_CONTIGUOUS)
        check_contiguous(&check);
    else if (array->storage == STORAGE_COMPACT && array_uses_heaps(array) && array->elements > 0)
        check_elements(&check, array->compact.bytes, 0, array->elements);
    contents->spent += granted - heaps_allowance(contents->heaps);
}

void contents_check_tile(struct contents *contents, struct index *index, struct found_tile *tile,
                         struct suspect_rows *rows)
{
    if (tile->state != TILE_UNREAD || !can_decode(index->array))
        return;
    heaps_set_allowance(contents->heaps, allowance(contents));
    tile->state = read_tile(&(struct check){contents, index->array, index, rows}, tile, false);
}

void contents_check_edges(struct contents *contents, struct index *index, struct suspect_rows *rows)
{
    const struct array *array = index->array;
    if (index->tiles.count == 0 || array->tile[0] == 1 || !can_decode(array) ||
        array->tile_size > LOADED_TILE_LIMIT)
        return;
    uint64_t last_band = index->tiles.items[index->tiles.count - 1].number / array->columns;
    heaps_set_allowance(contents->heaps, allowance(contents));
    vec_foreach (tile, &index->tiles) {
        struct range covered = array_tile_rows(array, tile->number);
        if (tile->number / array->columns == last_band ||
            (covered.start < array->header_rows && covered.stop > array->header_rows))
            read_tile(&(struct check){contents, array, index, rows}, tile, true);
    }
}

char *contents_obstacle(const struct array *array)
{
    if (array->storage == STORAGE_ELSEWHERE)
        return memory_string("its data lies in other datasets or files");
    if (!array->type_known)
        return memory_string("its type is in a rare form");
    if (array->storage != STORAGE_TILED || can_decode(array))
        return NULL;
    struct buffer text = {0};
    buffer_printf(&text, "doctor cannot undo all of its filters (");
    size_t i;
    const json_t *filter;
    json_array_foreach (array->filters, i, filter)
        buffer_printf(&text, "%s%lld", i > 0 ? ", " : "",
                      json_integer_value(json_object_get(filter, "id")));
    buffer_printf(&text, ")");
    return text.items;
}

char *contents_find_damaged_attribute(struct contents *contents, const struct object *object)
{
    heaps_set_allowance(contents->heaps, UINT64_MAX);
    return attribute_find_damaged(contents->draft, contents->heaps, object);
}

const struct ranges *contents_heap_space(const struct contents *contents)
{
    return heaps_space(contents->heaps);
}
