#include "daemon/h5/overlay.h"

#include "daemon/h5/driver.h"

#define ATTR_SIZE_LIMIT (128 * MIB)

struct h5_overlay {
    struct medium medium;
    struct h5_source source;
    hid_t file;
};

static int read_source(struct medium *medium, void *bytes, size_t size, uint64_t address)
{
    const struct h5_source *source = &((struct h5_overlay *)medium)->source;
    source->read(source->context, address, bytes, size);
    return 0;
}

static int write_source(struct medium *medium, const void *bytes, size_t size, uint64_t address)
{
    const struct h5_source *source = &((struct h5_overlay *)medium)->source;
    source->write(source->context, address, bytes, size);
    return 0;
}

/* The gap keeps libhdf5 from growing a block at the end in place, which it would not tell us. */
static uint64_t allocate(struct medium *medium, H5FD_mem_t type, uint64_t size)
{
    (void)type;
    uint64_t unit = ((struct h5_overlay *)medium)->source.unit, address = medium->length;
    medium->length += (divide_up(size, unit) + 1) * unit;
    return address;
}

/* Gives 0, or the error of the call that returned `status`. */
static int outcome(int64_t status, struct error *err)
{
    char *reason = library_reason();
    if (status < 0)
        error_format(err, strstr(reason, "version") ? ERROR_UNSUPPORTED : ERROR_CORRUPT, "%s",
                     reason);
    free(reason);
    return status < 0 ? -1 : 0;
}

int h5_overlay_open(const struct h5_source *source, struct h5_overlay **opened, struct error *err)
{
    struct h5_overlay *overlay = memory_zeroed(sizeof *overlay);
    overlay->source = *source;
    overlay->medium = (struct medium){.read = read_source, .length = source->length};
    if (source->write != NULL) {
        overlay->medium.write = write_source;
        overlay->medium.allocate = allocate;
        overlay->medium.length += source->unit;
    }
    library_enter();
    hid_t access = driver_access(&overlay->medium);
    overlay->file = H5Fopen("overlay", source->write ? H5F_ACC_RDWR : H5F_ACC_RDONLY, access);
    int result = outcome(overlay->file, err);
    library_close(&access);
    if (result != 0) {
        library_leave();
        free(overlay);
        return -1;
    }
    *opened = overlay;
    return 0;
}

int h5_overlay_close(struct h5_overlay *overlay, uint64_t *length, struct error *err)
{
    int result = outcome(H5Fclose(overlay->file), err);
    library_leave();
    *length = overlay->medium.length;
    free(overlay);
    return result;
}

struct listing {
    void (*found)(void *context, const char *name, uint64_t address);
    void *context;
};

static herr_t take_link(hid_t group, const char *name, const H5L_info_t *link, void *context)
{
    const struct listing *listing = context;
    if (link->type != H5L_TYPE_HARD)
        return 0;
#if H5_VERSION_GE(1, 12, 0)
    haddr_t address;
    if (H5VLnative_token_to_addr(group, link->u.token, &address) < 0)
        return -1;
#else
    (void)group;
    haddr_t address = link->u.address;
#endif
    listing->found(listing->context, name, address);
    return 0;
}

int h5_overlay_list(const struct h5_overlay *overlay, const char *group,
                    void (*found)(void *context, const char *name, uint64_t address), void *context,
                    struct error *err)
{
    return outcome(H5Literate_by_name(overlay->file, group, H5_INDEX_NAME, H5_ITER_NATIVE, NULL,
                                      take_link, &(struct listing){found, context}, H5P_DEFAULT),
                   err);
}

int h5_overlay_unlink(const struct h5_overlay *overlay, const char *path, struct error *err)
{
    return outcome(H5Ldelete(overlay->file, path, H5P_DEFAULT), err);
}

int h5_overlay_check_attrs(const struct h5_overlay *overlay, const char *path, struct error *err)
{
    /* Looking for a name decodes those that are kept in the header. */
    return outcome(H5Aexists_by_name(overlay->file, path, "\x01", H5P_DEFAULT), err);
}

bool h5_overlay_has_attr(const struct h5_overlay *overlay, const char *path, const char *name)
{
    htri_t exists = H5Aexists_by_name(overlay->file, path, name, H5P_DEFAULT);
    free(library_reason());
    return exists > 0;
}

struct buffer h5_overlay_get_attr(const struct h5_overlay *overlay, const char *path,
                                  const char *name)
{
    struct buffer bytes = {0};
    if (!h5_overlay_has_attr(overlay, path, name))
        return bytes;
    SCOPED_ID attr = H5Aopen_by_name(overlay->file, path, name, H5P_DEFAULT, H5P_DEFAULT);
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
    free(library_reason());
    return bytes;
}

int h5_overlay_set_attr(const struct h5_overlay *overlay, const char *path, const char *name,
                        const struct buffer *numbers, struct error *err)
{
    if (h5_overlay_has_attr(overlay, path, name) &&
        outcome(H5Adelete_by_name(overlay->file, path, name, H5P_DEFAULT), err) != 0)
        return -1;
    if (numbers == NULL)
        return 0;
    SCOPED_ID space = H5Screate_simple(1, &(hsize_t){numbers->count / 8}, NULL);
    SCOPED_ID attr = H5Acreate_by_name(overlay->file, path, name, H5T_STD_I64LE, space, H5P_DEFAULT,
                                       H5P_DEFAULT, H5P_DEFAULT);
    return outcome(attr < 0 ? attr : H5Awrite(attr, H5T_STD_I64LE, numbers->items), err);
}
