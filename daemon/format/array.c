#include "daemon/format/array.h"

#include "base/endian.h"

#include <assert.h>

#define CLASS_COMPACT 0
#define CLASS_CONTIGUOUS 1
#define CLASS_CHUNKED 2
#define CLASS_VIRTUAL 3
#define FILL_IS_DEFINED 32
#define SHAPE_IS_NULL 2
#define LAST_LAYOUT_VERSION 5
#define FIRST_NAMED_FILTER 256

enum layout_flag {
    LAYOUT_PLAIN_EDGES = 1,
    LAYOUT_FILTERED_SINGLE = 2,
};

bool shape_read(struct fields body, struct shape *shape)
{
    unsigned version = take_byte(&body);
    *shape = (struct shape){.rank = take_byte(&body)};
    bool has_limits = take_byte(&body) & 1;
    bool is_null = take_byte(&body) == SHAPE_IS_NULL && version > 1;
    take_skip(&body, version == 1 ? 4 : 0);
    if (version < 1 || version > 2 || shape->rank > RANK_LIMIT)
        return false;
    shape->sizes_at = body.at;
    shape->elements = is_null ? 0 : 1;
    for (unsigned axis = 0; axis < shape->rank; axis++) {
        shape->sizes[axis] = take_length(&body);
        if (__builtin_mul_overflow(shape->elements, shape->sizes[axis], &shape->elements))
            shape->elements = UINT64_MAX;
    }
    for (unsigned axis = 0; axis < shape->rank; axis++) {
        shape->limits[axis] = has_limits ? take_length(&body) : shape->sizes[axis];
        body.bad |= shape->sizes[axis] > MIN(shape->limits[axis], ADDRESS_LIMIT);
    }
    return !body.bad;
}

static void set_shape(struct array *array, const struct shape *shape)
{
    array->rank = shape->rank;
    memcpy(array->shape, shape->sizes, sizeof array->shape);
    memcpy(array->max_shape, shape->limits, sizeof array->max_shape);
    array->shape_at = shape->sizes_at;
    array->elements = shape->elements;
    array->rows = array->header_rows = shape->rank > 0 ? shape->sizes[0] : 1;
}

static bool read_filters(struct fields body, json_t *filters)
{
    bool old = take_byte(&body) == 1;
    unsigned count = take_byte(&body);
    take_skip(&body, old ? 6 : 0);
    for (unsigned i = 0; i < count && !body.bad; i++) {
        uint64_t id = take_number(&body, 2);
        uint64_t name_size = old || id >= FIRST_NAMED_FILTER ? take_number(&body, 2) : 0;
        take_skip(&body, 2);
        uint64_t values = take_number(&body, 2);
        take_skip(&body, name_size);
        json_t *params = json_array();
        for (uint64_t value = 0; value < values && !body.bad; value++)
            json_array_append_new(params, json_integer((json_int_t)take_number(&body, 4)));
        take_skip(&body, old ? values % 2 * 4 : 0);
        json_array_append_new(filters,
                              json_pack("{sI so}", "id", (json_int_t)id, "params", params));
    }
    return !body.bad;
}

static struct fields read_fill(const struct object *object)
{
    const struct message *message = object_find(object, MESSAGE_FILL);
    bool has_prefix = message != NULL;
    if (!has_prefix)
        message = object_find(object, MESSAGE_OLD_FILL);
    if (message == NULL || message->shared)
        return (struct fields){0};
    struct fields body = message->body;
    if (has_prefix) {
        unsigned version = take_byte(&body);
        take_skip(&body, version < 3 ? 2 : 0); /* when space is allocated, and when it is filled */
        unsigned flags = take_byte(&body);
        body.bad |= version < 3 ? flags == 0 : (flags & FILL_IS_DEFINED) == 0;
    }
    return take_part(&body, take_number(&body, 4));
}

static void take_data_address(struct fields *body, struct array *array)
{
    array->address_at = body->at;
    array->address = take_address(body);
}

/* The last of the sizes is that of an element. */
static void take_tile(struct fields *body, unsigned count, unsigned width, struct array *array)
{
    body->bad |= array->rank == 0 || count != array->rank + 1;
    for (unsigned axis = 0; axis < array->rank; axis++)
        array->tile[axis] = take_number(body, width);
    array->element_size = take_number(body, width);
}

static void take_new_tiling(struct fields *body, struct array *array)
{
    static const unsigned parameter_sizes[] = {
        [INDEX_FIXED_ARRAY] = 1, [INDEX_EXTENSIBLE_ARRAY] = 5, [INDEX_BTREE2] = 6};
    unsigned flags = take_byte(body);
    unsigned count = take_byte(body);
    unsigned width = take_byte(body);
    take_tile(body, count, width, array);
    uint64_t largest = array->element_size;
    for (unsigned axis = 0; axis < array->rank; axis++)
        largest = MAX(largest, array->tile[axis]);
    array->wide_tile_sizes = width > bytes_to_hold(largest);
    unsigned index = take_byte(body);
    if (index < INDEX_SINGLE || index > INDEX_BTREE2) {
        body->bad = true;
        return;
    }
    array->index = index;
    array->plain_edges = flags & LAYOUT_PLAIN_EDGES;
    if (index == INDEX_SINGLE && flags & LAYOUT_FILTERED_SINGLE) {
        array->size = take_length(body);
        array->mask = (uint32_t)take_number(body, 4);
    }
    take_skip(body, parameter_sizes[index]);
    take_data_address(body, array);
}

static enum array_state measure_tiles(struct array *array)
{
    uint64_t count = 1;
    bool overflow = false;
    array->tile_size = array->element_size;
    for (unsigned axis = array->rank; axis-- > 0;) {
        if (array->tile[axis] == 0 || array->element_size == 0)
            return ARRAY_GARBLED;
        array->grid[axis] = divide_up(array->shape[axis], array->tile[axis]);
        array->columns = count;
        overflow |= __builtin_mul_overflow(count, array->grid[axis], &count);
        overflow |= __builtin_mul_overflow(array->tile_size, array->tile[axis], &array->tile_size);
    }
    return overflow || array->tile_size > UINT32_MAX ? ARRAY_UNSUPPORTED : ARRAY_READ;
}

/* Versions 1 and 2 list the sizes of the axes, and then that of an element, for every class. */
static void take_old_layout(struct fields *body, struct array *array)
{
    unsigned count = take_byte(body), class = take_byte(body);
    take_skip(body, 5);
    body->bad |= count == 0 || class > CLASS_CHUNKED;
    if (class != CLASS_COMPACT)
        take_data_address(body, array);
    if (class == CLASS_CHUNKED) {
        array->storage = STORAGE_TILED;
        take_tile(body, count, 4, array);
        return;
    }
    take_skip(body, 4 * (uint64_t)(count - 1));
    body->bad |= __builtin_mul_overflow(array->elements, take_number(body, 4), &array->size);
    array->storage = class == CLASS_COMPACT ? STORAGE_COMPACT : STORAGE_CONTIGUOUS;
    if (class == CLASS_COMPACT)
        array->compact = take_part(body, take_number(body, 4));
}

static void take_layout(struct fields *body, unsigned version, struct array *array)
{
    unsigned class = take_byte(body);
    if (class == CLASS_COMPACT) {
        array->storage = STORAGE_COMPACT;
        array->compact = take_part(body, take_number(body, 2));
    } else if (class == CLASS_CONTIGUOUS) {
        array->storage = STORAGE_CONTIGUOUS;
        take_data_address(body, array);
        array->size = take_length(body);
    } else if (class == CLASS_CHUNKED && version == 3) {
        array->storage = STORAGE_TILED;
        unsigned count = take_byte(body);
        take_data_address(body, array);
        take_tile(body, count, 4, array);
    } else if (class == CLASS_CHUNKED) {
        array->storage = STORAGE_TILED;
        take_new_tiling(body, array);
        body->bad |= body->size < draft_address_size(body->draft) + draft_length_size(body->draft);
    } else {
        body->bad |= class != CLASS_VIRTUAL;
    }
}

static enum array_state read_layout(struct fields body, struct array *array)
{
    unsigned version = array->layout_version = take_byte(&body);
    if (version == 0 || version > LAST_LAYOUT_VERSION)
        return version == 0 ? ARRAY_GARBLED : ARRAY_UNSUPPORTED;
    if (version < 3)
        take_old_layout(&body, array);
    else
        take_layout(&body, version, array);
    if (array->storage == STORAGE_CONTIGUOUS && object_find(&array->object, MESSAGE_EXTERNAL_FILES))
        array->storage = STORAGE_ELSEWHERE;
    if (array->storage == STORAGE_CONTIGUOUS)
        body.bad |= array->size >= ADDRESS_LIMIT ||
                    (array->address >= ADDRESS_LIMIT && array->address != ADDRESS_NONE);
    if (body.bad)
        return ARRAY_GARBLED;
    return array->storage == STORAGE_TILED ? measure_tiles(array) : ARRAY_READ;
}

enum array_state array_read(struct object object, struct array *array)
{
    *array = (struct array){.object = object, .filters = json_array(), .fill = read_fill(&object)};
    const struct message *shape = object_find(&object, MESSAGE_SHAPE);
    const struct message *type = object_find(&object, MESSAGE_TYPE);
    const struct message *filters = object_find(&object, MESSAGE_FILTERS);
    if (shape == NULL || type == NULL)
        return ARRAY_GARBLED;
    if (shape->shared || (filters != NULL && filters->shared))
        return ARRAY_UNSUPPORTED;
    struct shape sizes;
    if (!shape_read(shape->body, &sizes))
        return ARRAY_GARBLED;
    set_shape(array, &sizes);
    if (filters != NULL && !read_filters(filters->body, array->filters))
        return ARRAY_GARBLED;
    return read_layout(object_find(&object, MESSAGE_LAYOUT)->body, array);
}

enum array_state array_read_layout(struct object object, const struct shape *shape, json_t *filters,
                                   struct array *array)
{
    *array = (struct array){.object = object, .filters = json_incref(filters)};
    set_shape(array, shape);
    const struct message *layout = object_find(&object, MESSAGE_LAYOUT);
    return layout != NULL ? read_layout(layout->body, array) : ARRAY_GARBLED;
}

void array_free(struct array *array)
{
    object_clear(&array->object);
    datatype_free(&array->type);
    json_decref(array->filters);
}

void array_set_rows(struct draft *draft, const struct array *array, uint64_t rows)
{
    object_set_number(draft, &array->object, object_find(&array->object, MESSAGE_SHAPE),
                      array->shape_at, rows, draft_length_size(draft));
}

uint64_t array_row_limit(const struct array *array)
{
    uint64_t countable = ADDRESS_LIMIT / MAX(array->columns, 1) / array->tile_size * array->tile[0];
    return MAX(array->header_rows, MIN(array->max_shape[0], countable));
}

void array_assume_rows(struct array *array, uint64_t rows)
{
    assert(array->storage == STORAGE_TILED && rows <= array_row_limit(array));
    array->rows = array->shape[0] = rows;
    array->grid[0] = divide_up(rows, array->tile[0]);
}

void array_set_address(struct draft *draft, const struct array *array, uint64_t address)
{
    object_set_number(draft, &array->object, object_find(&array->object, MESSAGE_LAYOUT),
                      array->address_at, address, draft_address_size(draft));
}

/* A layout message of version 3. */
static struct new_message encode_layout(const struct draft *draft, const struct array *array,
                                        uint64_t address)
{
    struct buffer body = {0};
    if (array->storage == STORAGE_CONTIGUOUS) {
        buffer_add(&body, (uint8_t[]){3, CLASS_CONTIGUOUS}, 2);
        put_number(&body, address, draft_address_size(draft));
        put_number(&body, array->size, draft_length_size(draft));
        return (struct new_message){MESSAGE_LAYOUT, 0, body};
    }
    buffer_add(&body, (uint8_t[]){3, CLASS_CHUNKED, (uint8_t)(array->rank + 1)}, 3);
    put_number(&body, address, draft_address_size(draft));
    for (unsigned axis = 0; axis < array->rank; axis++)
        put_number(&body, array->tile[axis], 4);
    put_number(&body, array->element_size, 4);
    return (struct new_message){MESSAGE_LAYOUT, 0, body};
}

void array_set_index(struct draft *draft, const struct array *array, uint64_t root)
{
    if (array->index == INDEX_BTREE1) {
        array_set_address(draft, array, root);
        return;
    }
    struct new_message layout = encode_layout(draft, array, root);
    object_replace(draft, &array->object, object_find(&array->object, MESSAGE_LAYOUT), &layout, 1);
    vec_free(&layout.body);
}

uint64_t array_create(struct draft *draft, const struct array *model)
{
    static const enum message_type copied[] = {MESSAGE_SHAPE, MESSAGE_TYPE, MESSAGE_OLD_FILL,
                                               MESSAGE_FILL, MESSAGE_FILTERS};
    struct new_message messages[COUNT_OF(copied) + 1] = {0};
    size_t count = 0;
    for (size_t i = 0; i < COUNT_OF(copied); i++) {
        const struct message *message = object_find(&model->object, copied[i]);
        if (message == NULL || message->body.size == 0)
            continue;
        struct new_message *copy = &messages[count++];
        copy->type = copied[i];
        buffer_add(&copy->body, message->body.bytes, message->body.size);
        if (copy->type == MESSAGE_SHAPE && model->rank > 0) {
            uint8_t rows[8];
            store64(rows, model->rows);
            memcpy(copy->body.items + model->shape_at, rows, draft_length_size(draft));
        }
    }
    messages[count++] = encode_layout(draft, model, ADDRESS_NONE);
    uint64_t address = object_create(draft, 1, messages, count);
    for (size_t i = 0; i < count; i++)
        vec_free(&messages[i].body);
    return address;
}

void array_tile_position(const struct array *array, uint64_t number, uint64_t *position)
{
    for (unsigned axis = array->rank; axis-- > 0; number /= array->grid[axis])
        position[axis] = number % array->grid[axis];
}

bool array_can_grow(const struct array *array)
{
    return array->rank > 0 && array->max_shape[0] > array->header_rows;
}

bool array_uses_heaps(const struct array *array)
{
    return array->type_known && array->type.kind != DATATYPE_PLAIN;
}

uint64_t array_size_before_fill(const struct array *array, const uint8_t *bytes, uint64_t size)
{
    const struct fields *fill = &array->fill;
    while (size > 0 &&
           bytes[size - 1] == (fill->size > 0 ? fill->bytes[(size - 1) % fill->size] : 0))
        size--;
    return size;
}

struct range array_tile_rows(const struct array *array, uint64_t number)
{
    uint64_t start = number / array->columns * array->tile[0];
    return (struct range){start, MIN(start + array->tile[0], array->rows)};
}

uint64_t array_rows_on_disk(const struct draft *draft, const struct array *array)
{
    uint64_t room = draft_stored_end(draft) - MIN(array->address, draft_stored_end(draft));
    uint64_t row_size = array_row_size(array);
    return row_size > 0 ? MIN(array->rows, room / row_size) : array->rows;
}

const char *array_read_type(struct draft *draft, struct array *array)
{
    const struct message *message = object_find(&array->object, MESSAGE_TYPE);
    array->type_known = datatype_read(draft, message->body, message->shared, &array->type);
    if (!array->type_known)
        return NULL;
    uint64_t size;
    bool overflow = __builtin_mul_overflow(array->elements, array->type.size, &size);
    if (array->storage == STORAGE_TILED && array->element_size != array->type.size)
        return "its layout gives an element another size than its type does, so HDF5 2 refuses to "
               "open it, and earlier versions may misread it";
    if (array->storage == STORAGE_COMPACT && (overflow || array->compact.size != size))
        return "its header holds another amount of data than its shape and type need, so HDF5 2 "
               "refuses to open it";
    if (array->storage != STORAGE_CONTIGUOUS)
        return NULL;
    if (overflow || size >= ADDRESS_LIMIT || (array->address != ADDRESS_NONE && array->size < size))
        return "its layout has less room than its shape and type need";
    array->size = size;
    return NULL;
}

const char *array_find_refusal(const struct array *array)
{
    if (array->wide_tile_sizes)
        return "its layout spends more bytes on the size of a tile than that needs";
    /* A header with a checksum is trusted. */
    if (array->type_known && array->type.mostly_padding && array->object.version == 1 &&
        !object_find(&array->object, MESSAGE_TYPE)->shared)
        return "its type has a number that uses under half of its bits";
    return NULL;
}
