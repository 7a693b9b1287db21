#include "rescue/patient.h"

bool patient_can_grow(const struct patient *patient)
{
    return patient->array.max_shape[0] > patient->array.shape[0];
}

bool patient_uses_heaps(const struct patient *patient)
{
    return patient->type_known && patient->type.kind != DATATYPE_PLAIN;
}

struct range patient_tile_rows(const struct patient *patient, uint64_t number)
{
    const struct array *array = &patient->array;
    uint64_t start = number / array->columns * array->tile[0];
    return (struct range){start, MIN(start + array->tile[0], array->rows)};
}

uint64_t patient_rows_on_disk(const struct draft *draft, const struct patient *patient)
{
    const struct array *array = &patient->array;
    uint64_t room = draft_stored_end(draft) - MIN(array->address, draft_stored_end(draft));
    uint64_t row_size = array_row_size(array);
    return row_size > 0 ? MIN(array->rows, room / row_size) : array->rows;
}

const char *patient_read_type(struct draft *draft, struct patient *patient)
{
    struct array *array = &patient->array;
    const struct message *message = object_find(&array->object, MESSAGE_TYPE);
    patient->type_known = datatype_read(draft, message->body, message->shared, &patient->type);
    if (!patient->type_known)
        return NULL;
    uint64_t size;
    bool overflow = __builtin_mul_overflow(array->elements, patient->type.size, &size);
    if (array->storage == STORAGE_TILED && array->element_size != patient->type.size)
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

const char *patient_find_refusal(const struct patient *patient)
{
    const struct array *array = &patient->array;
    if (array->wide_tile_sizes)
        return "its layout spends more bytes on the size of a tile than that needs";
    /* A header with a checksum is trusted. */
    if (patient->type_known && patient->type.mostly_padding && array->object.version == 1 &&
        !object_find(&array->object, MESSAGE_TYPE)->shared)
        return "its type has a number that uses under half of its bits";
    return NULL;
}

char *patient_obstacle(const struct patient *patient)
{
    if (patient->array.storage == STORAGE_ELSEWHERE)
        return memory_string("its data lies in other datasets or files");
    if (!patient->type_known)
        return memory_string("its type is in a rare form");
    if (patient->array.storage != STORAGE_TILED || patient_can_decode(patient))
        return NULL;
    struct buffer text = {0};
    buffer_printf(&text, "doctor cannot undo all of its filters (");
    size_t i;
    const json_t *filter;
    json_array_foreach (patient->array.filters, i, filter)
        buffer_printf(&text, "%s%lld", i > 0 ? ", " : "",
                      json_integer_value(json_object_get(filter, "id")));
    buffer_printf(&text, ")");
    return text.items;
}

void patient_examine(struct examination *examination, struct patient *patient)
{
    if (patient->array.storage == STORAGE_TILED)
        index_read(examination->draft, &patient->array, examination->node_capacity,
                   &patient->index);
    patient_read_contents(examination, patient);
}

void patient_drop_tiles(struct patient *patient, const struct ranges *shared)
{
    size_t kept = 0;
    vec_foreach (tile, &patient->index.tiles) {
        if (tile->state == TILE_BAD ||
            (tile->state == TILE_STALE && ranges_contain(shared, tile->address))) {
            ranges_add(&patient->dropped, patient_tile_rows(patient, tile->number));
            patient->undecodable++;
        } else {
            patient->salvaged += tile->salvaged;
            patient->index.tiles.items[kept++] = *tile;
        }
    }
    patient->index.tiles.count = kept;
}

/* Returns the rows that have all of their tiles. */
static struct ranges count_tiles(struct patient *patient)
{
    struct ranges *const sets[] = {[TILE_UNREAD] = &patient->unread,
                                   [TILE_UNREADABLE] = &patient->unreadable,
                                   [TILE_STALE] = &patient->stale,
                                   [TILE_BAD] = NULL};
    struct ranges whole = {0};
    uint64_t band = UINT64_MAX, columns = 0, whole_bands = 0;
    vec_foreach (tile, &patient->index.tiles) {
        struct range rows = patient_tile_rows(patient, tile->number);
        columns = rows.start == band ? columns + 1 : 1;
        band = rows.start;
        patient->stored_rows = rows.stop;
        if (columns == patient->array.columns) {
            ranges_add(&whole, rows);
            whole_bands++;
        }
        if (sets[tile->state] != NULL)
            ranges_add(sets[tile->state], rows);
    }
    patient->sparse = patient->index.tiles.count > whole_bands * patient->array.columns;
    return whole;
}

void patient_count_rows(const struct draft *draft, struct patient *patient)
{
    const struct array *array = &patient->array;
    struct ranges whole = {0};
    if (array->storage == STORAGE_TILED && array->columns > 0) {
        whole = count_tiles(patient);
    } else {
        patient->stored_rows = array->storage == STORAGE_CONTIGUOUS
                                   ? patient_rows_on_disk(draft, patient)
                                   : array->rows;
        ranges_add(&whole, (struct range){0, patient->stored_rows});
    }
    if (array->storage == STORAGE_ELSEWHERE || !patient->type_known)
        ranges_add_all(&patient->unread, &whole);
    patient->absent = ranges_gaps(&whole, (struct range){0, array->rows});
    vec_free(&whole);
}

bool patient_is_broken(const struct draft *draft, const struct patient *patient)
{
    const struct array *array = &patient->array;
    if (array->storage == STORAGE_CONTIGUOUS)
        return array->address != ADDRESS_NONE && !draft_holds(draft, array->address, array->size);
    return patient->index.bad_nodes > 0 || patient->index.cut_tiles > 0 || patient->salvaged > 0;
}

void patient_free(struct patient *patient)
{
    struct ranges *sets[] = {&patient->absent,     &patient->dropped, &patient->blank,
                             &patient->wiped,      &patient->stale,   &patient->bad_values,
                             &patient->unreadable, &patient->unread,  &patient->named,
                             &patient->inferred,   &patient->lost};
    for (size_t i = 0; i < COUNT_OF(sets); i++)
        vec_free(sets[i]);
    index_free(&patient->index);
    datatype_free(&patient->type);
    array_free(&patient->array);
    free(patient->path);
    free(patient);
}
