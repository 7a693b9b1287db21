#include "daemon/h5/types.h"

/* A length, the address of a heap and an index into it. */
#define HEAP_POINTER_SIZE 16

static bool is_heap_pointer(hid_t type)
{
    H5T_class_t class = H5Tget_class(type);
    return class == H5T_VLEN || (class == H5T_STRING && H5Tis_variable_str(type) > 0);
}

bool type_varies(hid_t type)
{
    if (H5Tget_class(type) == H5T_ARRAY) {
        SCOPED_ID element = H5Tget_super(type);
        return type_varies(element);
    }
    for (int i = 0; H5Tget_class(type) == H5T_COMPOUND && i < H5Tget_nmembers(type); i++) {
        SCOPED_ID member = H5Tget_member_type(type, (unsigned)i);
        if (type_varies(member))
            return true;
    }
    return is_heap_pointer(type);
}

uint64_t type_stored_size(hid_t type)
{
    uint64_t size = H5Tget_size(type);
    if (H5Tget_class(type) == H5T_ARRAY) {
        SCOPED_ID element = H5Tget_super(type);
        return size / MAX(H5Tget_size(element), 1) * type_stored_size(element);
    }
    for (int i = 0; H5Tget_class(type) == H5T_COMPOUND && i < H5Tget_nmembers(type); i++) {
        SCOPED_ID member = H5Tget_member_type(type, (unsigned)i);
        size += type_stored_size(member) - H5Tget_size(member);
    }
    return is_heap_pointer(type) ? HEAP_POINTER_SIZE : size;
}
