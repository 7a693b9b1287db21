#include "daemon/h5/values.h"

#include "base/text.h"
#include "daemon/catalog/value.h"
#include "daemon/h5/types.h"

/* A value as libhdf5 takes it. */
struct unpacked {
    hid_t type, space;
    struct buffer elements;
    VEC(char *) items; /* what elements of varying length point to */
};

hid_t value_type(const json_t *value)
{
    hid_t type = type_build(json_object_get(value, "type"));
    const json_t *padding = json_object_get(value, "padding");
    if (padding == NULL || H5Tset_strpad(type, (H5T_str_t)json_integer_value(padding)) >= 0)
        return type;
    library_close(&type);
    return H5I_INVALID_HID;
}

hid_t value_space(const json_t *value)
{
    const json_t *shape = json_object_get(value, "shape");
    if (!json_is_array(shape))
        return H5Screate(H5S_NULL);
    hsize_t sizes[RANK_LIMIT];
    size_t rank = json_array_size(shape);
    for (size_t axis = 0; axis < rank; axis++)
        sizes[axis] = (hsize_t)json_integer_value(json_array_get(shape, axis));
    return rank == 0 ? H5Screate(H5S_SCALAR) : H5Screate_simple((int)rank, sizes, NULL);
}

static void unpack_items(struct unpacked *unpacked, const json_t *items)
{
    bool is_text = H5Tget_class(unpacked->type) == H5T_STRING;
    SCOPED_ID element = is_text ? H5Tcopy(H5T_C_S1) : H5Tget_super(unpacked->type);
    size_t element_size = MAX(H5Tget_size(element), 1);
    for (size_t i = 0; i < json_array_size(items); i++) {
        struct buffer item = {0};
        text_parse_base64(json_array_get(items, i), &item);
        hvl_t sequence = {.len = item.count / element_size};
        buffer_add(&item, "", 1);
        sequence.p = item.items;
        vec_push(&unpacked->items, item.items);
        if (is_text)
            buffer_add(&unpacked->elements, &sequence.p, sizeof sequence.p);
        else
            buffer_add(&unpacked->elements, &sequence, sizeof sequence);
    }
}

static int unpack(const json_t *value, struct unpacked *unpacked, struct error *err)
{
    unpacked->type = value_type(value);
    unpacked->space = value_space(value);
    if (unpacked->type < 0 || unpacked->space < 0)
        return library_fail(err, ERROR_UNSUPPORTED);
    const json_t *items = json_object_get(value, "items");
    if (items != NULL)
        unpack_items(unpacked, items);
    else
        text_parse_base64(json_object_get(value, "data"), &unpacked->elements);

    /* libhdf5 would read past the elements, or follow them as pointers. */
    size_t count = (size_t)H5Sget_simple_extent_npoints(unpacked->space);
    if (unpacked->elements.count != count * H5Tget_size(unpacked->type) ||
        (count > 0 && type_varies(unpacked->type) != (items != NULL)))
        return error_set(err, ERROR_UNSUPPORTED, "the value does not fit its type and shape");
    return 0;
}

static void unpacked_clear(struct unpacked *unpacked)
{
    library_close(&unpacked->type);
    library_close(&unpacked->space);
    vec_foreach (item, &unpacked->items)
        free(*item);
    vec_free(&unpacked->items);
    vec_free(&unpacked->elements);
}

int value_write_attribute(hid_t object, const char *name, const json_t *value, struct error *err)
{
    __attribute__((cleanup(unpacked_clear))) struct unpacked unpacked = {0};
    if (unpack(value, &unpacked, err) != 0)
        return -1;
    SCOPED_ID attribute =
        H5Acreate2(object, name, unpacked.type, unpacked.space, H5P_DEFAULT, H5P_DEFAULT);
    if (attribute < 0 || (unpacked.elements.count > 0 &&
                          H5Awrite(attribute, unpacked.type, unpacked.elements.items) < 0))
        return library_fail(err, ERROR_UNSUPPORTED);
    return 0;
}

int value_write_dataset(hid_t dataset, const json_t *value, struct error *err)
{
    __attribute__((cleanup(unpacked_clear))) struct unpacked unpacked = {0};
    if (unpack(value, &unpacked, err) != 0)
        return -1;
    if (unpacked.elements.count > 0 && H5Dwrite(dataset, unpacked.type, H5S_ALL, H5S_ALL,
                                                H5P_DEFAULT, unpacked.elements.items) < 0)
        return library_fail(err, ERROR_UNSUPPORTED);
    return 0;
}
