#include "daemon/h5/edit.h"

#include "daemon/h5/library.h"

#define ATTR_SIZE_LIMIT (128 * MIB)

/* Gives 0, or the error of the call that returned `status`. Only libhdf5's words tell a version
 * that it does not know from damage. */
static int outcome(int64_t status, struct error *err)
{
    char *reason = library_reason();
    if (status < 0)
        error_format(err, strstr(reason, "version") ? ERROR_UNSUPPORTED : ERROR_CORRUPT, "%s",
                     reason);
    free(reason);
    return status < 0 ? -1 : 0;
}

int h5_reader_check_attrs(struct h5_reader *reader, const char *path, struct error *err)
{
    LIBRARY_SCOPE;
    SCOPED_ID group = h5_reader_approach(reader, path, &path);
    /* Looking for a name decodes those that are kept in the header. */
    return outcome(H5Aexists_by_name(group, path, "\x01", H5P_DEFAULT), err);
}

bool h5_reader_has_attr(struct h5_reader *reader, const char *path, const char *name)
{
    LIBRARY_SCOPE;
    SCOPED_ID group = h5_reader_approach(reader, path, &path);
    htri_t exists = H5Aexists_by_name(group, path, name, H5P_DEFAULT);
    free(library_reason());
    return exists > 0;
}

struct buffer h5_reader_get_attr(struct h5_reader *reader, const char *path, const char *name)
{
    LIBRARY_SCOPE;
    struct buffer bytes = {0};
    if (!h5_reader_has_attr(reader, path, name))
        return bytes;
    SCOPED_ID group = h5_reader_approach(reader, path, &path);
    SCOPED_ID attr = H5Aopen_by_name(group, path, name, H5P_DEFAULT, H5P_DEFAULT);
    SCOPED_ID space = H5Aget_space(attr);
    SCOPED_ID stored = H5Aget_type(attr);
    bool text = H5Tget_class(stored) == H5T_STRING && H5Tis_variable_str(stored) == 0;
    hid_t type = text ? stored : H5T_STD_I64LE;
    uint64_t count = (uint64_t)H5Sget_simple_extent_npoints(space);
    if (count < ATTR_SIZE_LIMIT && count * H5Tget_size(type) < ATTR_SIZE_LIMIT) {
        size_t size = count * H5Tget_size(type);
        vec_reserve(&bytes, size + 1);
        bytes.count = H5Aread(attr, type, bytes.items) >= 0 ? size : 0;
    }
    return bytes;
}

int h5_reader_set_attr(struct h5_reader *reader, const char *path, const char *name,
                       const struct buffer *numbers, struct error *err)
{
    LIBRARY_SCOPE;
    if (h5_reader_has_attr(reader, path, name) &&
        outcome(H5Adelete_by_name(h5_reader_file(reader), path, name, H5P_DEFAULT), err) != 0)
        return -1;
    if (numbers == NULL)
        return 0;
    SCOPED_ID space = H5Screate_simple(1, &(hsize_t){numbers->count / 8}, NULL);
    SCOPED_ID attr = H5Acreate_by_name(h5_reader_file(reader), path, name, H5T_STD_I64LE, space,
                                       H5P_DEFAULT, H5P_DEFAULT, H5P_DEFAULT);
    return outcome(attr < 0 ? attr : H5Awrite(attr, H5T_STD_I64LE, numbers->items), err);
}
