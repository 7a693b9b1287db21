#include "daemon/h5/values.h"

#include "base/text.h"
#include "daemon/catalog/value.h"
#include "daemon/h5/types.h"

#if !H5_VERSION_GE(1, 12, 0)
#define H5Treclaim H5Dvlen_reclaim
#endif

/* A value lives in memory, in the manifest and in every header. */
#define VALUE_SIZE_LIMIT (256 * MIB)

static json_t *describe_value_type(hid_t type)
{
    if (!type_varies(type))
        return type_describe(type);
    if (H5Tget_class(type) == H5T_STRING)
        return json_string(H5Tget_cset(type) == H5T_CSET_UTF8 ? "str" : "bytes");
    SCOPED_ID element = H5Tget_class(type) == H5T_VLEN ? H5Tget_super(type) : H5I_INVALID_HID;
    if (element < 0 || type_varies(element))
        return NULL;
    return json_pack("{so}", "vlen", type_describe(element));
}

static json_t *describe_space(hid_t space)
{
    if (H5Sget_simple_extent_type(space) == H5S_NULL)
        return json_null();
    hsize_t sizes[RANK_LIMIT];
    int rank = H5Sget_simple_extent_dims(space, sizes, NULL);
    json_t *shape = json_array();
    for (int axis = 0; axis < rank; axis++)
        json_array_append_new(shape, json_integer((json_int_t)sizes[axis]));
    return shape;
}

static json_t *pack_items(hid_t type, const void *elements, size_t count)
{
    json_t *items = json_array();
    if (H5Tget_class(type) == H5T_STRING) {
        const char *const *texts = elements;
        for (size_t i = 0; i < count; i++)
            json_array_append_new(items,
                                  text_base64_json(texts[i], texts[i] ? strlen(texts[i]) : 0));
        return items;
    }
    SCOPED_ID element = H5Tget_super(type);
    const hvl_t *runs = elements;
    for (size_t i = 0; i < count; i++)
        json_array_append_new(items,
                              text_base64_json(runs[i].p, runs[i].len * H5Tget_size(element)));
    return items;
}

static int read_elements(hid_t holder, hid_t type, hid_t space, json_t *value, struct error *err)
{
    size_t count = (size_t)H5Sget_simple_extent_npoints(space);
    size_t size = H5Tget_size(type);
    if (size == 0 || count > VALUE_SIZE_LIMIT / size)
        return error_set(err, ERROR_UNSUPPORTED, "more than %s", text_size(VALUE_SIZE_LIMIT).text);
    void *elements = memory_zeroed(count * size + 1);
    herr_t status = H5Iget_type(holder) == H5I_ATTR
                        ? H5Aread(holder, type, elements)
                        : H5Dread(holder, type, H5S_ALL, H5S_ALL, H5P_DEFAULT, elements);
    if (status >= 0 && type_varies(type)) {
        json_object_set_new(value, "items", pack_items(type, elements, count));
        H5Treclaim(type, space, H5P_DEFAULT, elements);
    } else if (status >= 0) {
        json_object_set_new(value, "data", text_base64_json(elements, count * size));
    }
    free(elements);
    return status < 0 ? library_fail(err, ERROR_CORRUPT) : 0;
}

int value_read(hid_t holder, json_t **value, struct error *err)
{
    bool is_attribute = H5Iget_type(holder) == H5I_ATTR;
    SCOPED_ID type = is_attribute ? H5Aget_type(holder) : H5Dget_type(holder);
    SCOPED_ID space = is_attribute ? H5Aget_space(holder) : H5Dget_space(holder);
    if (type < 0 || space < 0)
        return library_fail(err, ERROR_CORRUPT);
    if (H5Tdetect_class(type, H5T_REFERENCE) > 0)
        return error_set(err, ERROR_UNSUPPORTED, "references");
    *value =
        json_pack("{so so}", "type", describe_value_type(type), "shape", describe_space(space));
    if (*value == NULL)
        return error_set(err, ERROR_UNSUPPORTED, "nested elements of varying length");
    if (H5Tis_variable_str(type) > 0 && H5Tget_strpad(type) != H5T_STR_NULLTERM)
        json_object_set_new(*value, "padding", json_integer(H5Tget_strpad(type)));
    if (read_elements(holder, type, space, *value, err) == 0)
        return 0;
    json_decref(*value);
    *value = NULL;
    return -1;
}
