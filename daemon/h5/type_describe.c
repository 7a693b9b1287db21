#include "daemon/h5/types.h"

#include "base/text.h"
#include "daemon/catalog/value.h"

/* Gives `guess` if it is a valid way to say `type`, and otherwise releases it. */
static json_t *confirm(json_t *guess, hid_t type)
{
    struct error ignored = {0};
    uint64_t size;
    bool valid = guess != NULL && type_check(guess, &size, &ignored) == 0;
    error_clear(&ignored);
    SCOPED_ID built = valid ? type_build(guess) : H5I_INVALID_HID;
    if (built >= 0 && H5Tequal(built, type) > 0)
        return guess;
    json_decref(guess);
    return NULL;
}

static json_t *guess_number(hid_t type, char kind)
{
    size_t size = H5Tget_size(type);
    int order = H5Tget_order(type) == H5T_ORDER_BE ? '>' : '<';
    return json_sprintf("%c%c%zu", size == 1 ? '|' : order, kind, size);
}

static json_t *guess_enum(hid_t type)
{
    SCOPED_ID base = H5Tget_super(type);
    if (H5Tget_size(base) > sizeof(int64_t))
        return NULL;
    json_t *members = json_object();
    for (int i = 0; i < H5Tget_nmembers(type); i++) {
        int64_t value = 0;
        char *name = H5Tget_member_name(type, (unsigned)i);
        if (H5Tget_member_value(type, (unsigned)i, &value) >= 0 &&
            H5Tconvert(base, H5T_NATIVE_INT64, 1, &value, NULL, H5P_DEFAULT) >= 0)
            json_object_set_new(members, name, json_integer(value));
        H5free_memory(name);
    }
    return json_pack("{so so}", "enum", type_describe(base), "members", members);
}

static json_t *guess_array(hid_t type)
{
    SCOPED_ID element = H5Tget_super(type);
    hsize_t sizes[RANK_LIMIT];
    int rank = H5Tget_array_dims2(type, sizes);
    json_t *shape = json_array();
    for (int axis = 0; axis < rank; axis++)
        json_array_append_new(shape, json_integer((json_int_t)sizes[axis]));
    return json_pack("{so so}", "array", type_describe(element), "shape", shape);
}

static json_t *guess_record(hid_t type)
{
    json_t *fields = json_array();
    for (int i = 0; i < H5Tget_nmembers(type); i++) {
        SCOPED_ID member = H5Tget_member_type(type, (unsigned)i);
        char *name = H5Tget_member_name(type, (unsigned)i);
        json_int_t offset = (json_int_t)H5Tget_member_offset(type, (unsigned)i);
        json_array_append_new(fields, json_pack("{ss sI so}", "name", name, "offset", offset,
                                                "type", type_describe(member)));
        H5free_memory(name);
    }
    return json_pack("{sI so}", "size", (json_int_t)H5Tget_size(type), "fields", fields);
}

static json_t *describe_plainly(hid_t type)
{
    size_t size = H5Tget_size(type);
    json_t *found = NULL;
    switch (H5Tget_class(type)) {
    case H5T_INTEGER:
        return confirm(guess_number(type, H5Tget_sign(type) == H5T_SGN_2 ? 'i' : 'u'), type);
    case H5T_FLOAT:
        found = confirm(guess_number(type, 'f'), type);
        return found != NULL ? found : confirm(json_string("bfloat16"), type);
    case H5T_STRING:
        found = confirm(json_sprintf("|S%zu", size), type);
        return found != NULL ? found : confirm(json_pack("{sI}", "utf8", (json_int_t)size), type);
    case H5T_OPAQUE:
        return confirm(json_sprintf("|V%zu", size), type);
    case H5T_ENUM:
        found = confirm(json_string("|b1"), type);
        return found != NULL ? found : confirm(guess_enum(type), type);
    case H5T_COMPOUND:
        found = confirm(guess_number(type, 'c'), type);
        return found != NULL ? found : confirm(guess_record(type), type);
    case H5T_ARRAY:
        return confirm(guess_array(type), type);
    default:
        return NULL;
    }
}

static json_t *describe_encoded(hid_t type)
{
    SCOPED_ID unnamed = H5Tcopy(type);
    size_t size = 0;
    if (H5Tencode(unnamed, NULL, &size) < 0)
        return NULL;
    void *bytes = memory_zeroed(size);
    json_t *json = NULL;
    if (H5Tencode(unnamed, bytes, &size) >= 0)
        json = json_pack("{so sI}", "hdf5", text_base64_json(bytes, size), "size",
                         (json_int_t)type_stored_size(type));
    free(bytes);
    return json;
}

json_t *type_describe(hid_t type)
{
    /* A reference holds the address of an object, which every header changes. */
    if (H5Tdetect_class(type, H5T_REFERENCE) != 0)
        return NULL;
    json_t *plain = type_varies(type) ? NULL : describe_plainly(type);
    return plain != NULL ? plain : describe_encoded(type);
}
