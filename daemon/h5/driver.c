#include "daemon/h5/driver.h"

#if H5_VERSION_GE(1, 13, 0)
#include <H5FDdevelop.h>
#endif

struct file {
    H5FD_t base;
    struct medium *medium;
    haddr_t end; /* as the superblock of a file that is read gives it */
};

static struct medium *next_medium;

static H5FD_t *file_open(const char *name, unsigned flags, hid_t access, haddr_t limit)
{
    (void)name;
    (void)flags;
    (void)access;
    (void)limit;
    struct file *file = memory_zeroed(sizeof *file);
    file->medium = next_medium;
    return &file->base;
}

static herr_t file_close(H5FD_t *file)
{
    free(file);
    return 0;
}

/* Without features, libhdf5 neither merges allocations nor buffers reads and writes. */
static herr_t file_query(const H5FD_t *file, unsigned long *features)
{
    (void)file;
    *features = 0;
    return 0;
}

static haddr_t file_allocate(H5FD_t *file, H5FD_mem_t type, hid_t transfer, hsize_t size)
{
    (void)transfer;
    struct medium *medium = ((struct file *)file)->medium;
    return medium->allocate(medium, type, size);
}

static herr_t file_free(H5FD_t *file, H5FD_mem_t type, hid_t transfer, haddr_t at, hsize_t size)
{
    (void)file;
    (void)type;
    (void)transfer;
    (void)at;
    (void)size;
    return 0;
}

static haddr_t file_length(const H5FD_t *file, H5FD_mem_t type)
{
    (void)type;
    return ((const struct file *)file)->medium->length;
}

static haddr_t file_end(const H5FD_t *base, H5FD_mem_t type)
{
    (void)type;
    const struct file *file = (const struct file *)base;
    return file->medium->allocate != NULL ? file->medium->length : file->end;
}

static herr_t file_set_end(H5FD_t *file, H5FD_mem_t type, haddr_t end)
{
    (void)type;
    ((struct file *)file)->end = end;
    return 0;
}

static herr_t file_read(H5FD_t *file, H5FD_mem_t type, hid_t transfer, haddr_t address, size_t size,
                        void *bytes)
{
    (void)type;
    (void)transfer;
    struct medium *medium = ((struct file *)file)->medium;
    return medium->read(medium, bytes, size, address);
}

static herr_t file_write(H5FD_t *file, H5FD_mem_t type, hid_t transfer, haddr_t address,
                         size_t size, const void *bytes)
{
    (void)type;
    (void)transfer;
    struct medium *medium = ((struct file *)file)->medium;
    return medium->write != NULL ? medium->write(medium, bytes, size, address) : -1;
}

static const H5FD_class_t driver_class = {
#if H5_VERSION_GE(1, 13, 0)
    .version = H5FD_CLASS_VERSION,
    .value = 437, /* 256 to 511 are free for drivers that are not registered */
#endif
    .name = "h5writerd",
    .maxaddr = INT64_MAX,
    .fc_degree = H5F_CLOSE_STRONG,
    .open = file_open,
    .close = file_close,
    .query = file_query,
    .alloc = file_allocate,
    .free = file_free,
    .get_eoa = file_end,
    .set_eoa = file_set_end,
    .get_eof = file_length,
    .read = file_read,
    .write = file_write,
    .fl_map = H5FD_FLMAP_DICHOTOMY,
};

hid_t driver_access(struct medium *medium)
{
    static hid_t driver;
    library_assert_entered();
    if (driver <= 0)
        driver = H5FDregister(&driver_class);
    next_medium = medium;
    hid_t access = H5Pcreate(H5P_FILE_ACCESS);
    /* On failure the list must not be used: it would name a real file. */
    if (H5Pset_driver(access, driver, NULL) < 0 || H5Pset_cache(access, 0, 0, 0, 0) < 0) {
        library_close(&access);
        return H5I_INVALID_HID;
    }
    return access;
}
