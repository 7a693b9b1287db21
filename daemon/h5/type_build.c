#include "daemon/h5/types.h"

#include "base/text.h"
#include "daemon/catalog/value.h"

/* Gives `type` if it was set up, and otherwise closes it. */
static hid_t keep_if(bool good, hid_t type)
{
    if (good)
        return type;
    library_close(&type);
    return H5I_INVALID_HID;
}

static size_t size_at(const json_t *object, const char *key)
{
    return (size_t)json_integer_value(json_object_get(object, key));
}

static hid_t build_text(size_t size, H5T_cset_t characters)
{
    hid_t type = H5Tcopy(H5T_C_S1);
    H5T_str_t padding = size == H5T_VARIABLE ? H5T_STR_NULLTERM : H5T_STR_NULLPAD;
    return keep_if(H5Tset_size(type, size) >= 0 && H5Tset_cset(type, characters) >= 0 &&
                       H5Tset_strpad(type, padding) >= 0,
                   type);
}

static hid_t build_short_float(size_t exponent_bits, H5T_order_t order)
{
    hid_t type = H5Tcopy(order == H5T_ORDER_BE ? H5T_IEEE_F32BE : H5T_IEEE_F32LE);
    size_t mantissa_bits = 15 - exponent_bits;
    return keep_if(H5Tset_fields(type, 15, mantissa_bits, exponent_bits, 0, mantissa_bits) >= 0 &&
                       H5Tset_size(type, 2) >= 0 &&
                       H5Tset_ebias(type, ((size_t)1 << (exponent_bits - 1)) - 1) >= 0,
                   type);
}

static hid_t build_float(size_t size, H5T_order_t order)
{
    if (size == 2)
        return build_short_float(5, order);
    hid_t wide = size == 8 ? H5T_IEEE_F64LE : H5T_NATIVE_LDOUBLE;
    hid_t type = H5Tcopy(size == 4 ? H5T_IEEE_F32LE : wide);
    return keep_if(H5Tget_size(type) == size && H5Tset_order(type, order) >= 0, type);
}

static hid_t build_integer(size_t size, bool is_signed, H5T_order_t order)
{
    hid_t type = H5Tcopy(is_signed ? H5T_STD_I8LE : H5T_STD_U8LE);
    return keep_if(H5Tset_precision(type, 8 * size) >= 0 && H5Tset_order(type, order) >= 0, type);
}

static hid_t build_complex(size_t size, H5T_order_t order)
{
    SCOPED_ID part = build_float(size / 2, order);
    hid_t type = H5Tcreate(H5T_COMPOUND, size);
    return keep_if(H5Tinsert(type, "r", 0, part) >= 0 && H5Tinsert(type, "i", size / 2, part) >= 0,
                   type);
}

static hid_t build_bool(void)
{
    hid_t type = H5Tenum_create(H5T_STD_I8LE);
    return keep_if(H5Tenum_insert(type, "FALSE", &(int8_t){0}) >= 0 &&
                       H5Tenum_insert(type, "TRUE", &(int8_t){1}) >= 0,
                   type);
}

static hid_t build_named(const char *name)
{
    if (strcmp(name, "bfloat16") == 0)
        return build_short_float(8, H5T_ORDER_LE);
    if (strcmp(name, "str") == 0)
        return build_text(H5T_VARIABLE, H5T_CSET_UTF8);
    if (strcmp(name, "bytes") == 0)
        return build_text(H5T_VARIABLE, H5T_CSET_ASCII);

    H5T_order_t order = name[0] == '>' ? H5T_ORDER_BE : H5T_ORDER_LE;
    size_t size = strtoull(name + 2, NULL, 10);
    switch (name[1]) {
    case 'b':
        return build_bool();
    case 'i':
    case 'u':
        return build_integer(size, name[1] == 'i', order);
    case 'f':
        return build_float(size, order);
    case 'c':
        return build_complex(size, order);
    case 'S':
        return build_text(size, H5T_CSET_ASCII);
    default:
        return H5Tcreate(H5T_OPAQUE, size);
    }
}

static hid_t build_enum(const json_t *json)
{
    SCOPED_ID base = type_build(json_object_get(json, "enum"));
    size_t size = H5Tget_size(base);
    bool big_endian = H5Tget_order(base) == H5T_ORDER_BE;
    hid_t type = H5Tenum_create(base);
    const char *name;
    json_t *member;
    json_object_foreach (json_object_get(json, "members"), name, member) {
        uint8_t bytes[8];
        for (size_t i = 0; i < size; i++)
            bytes[big_endian ? size - 1 - i : i] =
                (uint8_t)((uint64_t)json_integer_value(member) >> (8 * i));
        if (H5Tenum_insert(type, name, bytes) < 0)
            return keep_if(false, type);
    }
    return type;
}

static hid_t build_array(const json_t *json)
{
    SCOPED_ID element = type_build(json_object_get(json, "array"));
    const json_t *shape = json_object_get(json, "shape");
    hsize_t sizes[RANK_LIMIT];
    for (size_t axis = 0; axis < json_array_size(shape); axis++)
        sizes[axis] = (hsize_t)json_integer_value(json_array_get(shape, axis));
    return H5Tarray_create2(element, (unsigned)json_array_size(shape), sizes);
}

static hid_t build_record(const json_t *json)
{
    hid_t type = H5Tcreate(H5T_COMPOUND, size_at(json, "size"));
    size_t index;
    json_t *field;
    json_array_foreach (json_object_get(json, "fields"), index, field) {
        SCOPED_ID member = type_build(json_object_get(field, "type"));
        const char *name = json_string_value(json_object_get(field, "name"));
        if (H5Tinsert(type, name, size_at(field, "offset"), member) < 0)
            return keep_if(false, type);
    }
    return type;
}

static hid_t build_encoded(const json_t *json)
{
    struct buffer bytes = {0};
    hid_t type = H5I_INVALID_HID;
    if (text_parse_base64(json_object_get(json, "hdf5"), &bytes) && bytes.count > 0) {
#if H5_VERSION_GE(2, 0, 0)
        type = H5Tdecode2(bytes.items, bytes.count);
#else
        type = H5Tdecode(bytes.items);
#endif
    }
    vec_free(&bytes);
    return keep_if(type >= 0 && type_stored_size(type) == size_at(json, "size"), type);
}

hid_t type_build(const json_t *type)
{
    if (json_is_string(type))
        return build_named(json_string_value(type));
    if (json_object_get(type, "utf8") != NULL)
        return build_text(size_at(type, "utf8"), H5T_CSET_UTF8);
    if (json_object_get(type, "enum") != NULL)
        return build_enum(type);
    if (json_object_get(type, "array") != NULL)
        return build_array(type);
    if (json_object_get(type, "fields") != NULL)
        return build_record(type);
    if (json_object_get(type, "vlen") != NULL) {
        SCOPED_ID element = type_build(json_object_get(type, "vlen"));
        return H5Tvlen_create(element);
    }
    return build_encoded(type);
}
