#include "daemon/h5/image.h"

#include "base/endian.h"

#define SUPERBLOCK_END_FIELD 28
/* libhdf5 counts what its cache holds by its size in the file, and needs 16 times as much. */
#define CACHE_SIZE (256 * KIB)
#define MOVE_STEP (4 * MIB)

/* Stands for the bytes of every tile. libhdf5 passes it on to the driver unread. */
static const char tile_bytes;

/* Always more than is in use: libhdf5 extends a block that touches the end without asking. */
static uint64_t image_size(const struct image *image)
{
    return block_ceil(image->bytes.count + 1);
}

static uint64_t image_allocate(struct medium *medium, H5FD_mem_t type, uint64_t size)
{
    struct image *image = (struct image *)medium;
    uint64_t address = image->address + image->bytes.count;
    if (medium->length == 0) {
        address = type == H5FD_MEM_SUPER && size == SUPERBLOCK_SIZE ? 0 : HADDR_UNDEF;
    } else if (image->unplaced != NULL && type == H5FD_MEM_DRAW && size == image->unplaced->size) {
        address = image->unplaced->address;
        image->unplaced = NULL;
    } else {
        vec_reserve(&image->bytes, size);
        memset(image->bytes.items + image->bytes.count, 0, size);
        image->bytes.count += size;
    }
    medium->length = MAX(image->address + image_size(image), image->data_end);
    return address;
}

static void *image_locate(struct image *image, size_t size, uint64_t address)
{
    if (address + size <= SUPERBLOCK_SIZE)
        return image->superblock + address;
    if (address >= image->address && address + size <= image->address + image->bytes.count)
        return image->bytes.items + (address - image->address);
    return NULL;
}

static int image_read(struct medium *medium, void *bytes, size_t size, uint64_t address)
{
    /* libhdf5 guesses the size of some blocks, and so reads past the last one. */
    struct image *image = (struct image *)medium;
    uint64_t end = image->address + image->bytes.count;
    size_t known = address < end ? MIN(size, end - address) : 0;
    const void *from = image_locate(image, known, address);
    if (from == NULL)
        return -1;
    memcpy(bytes, from, known);
    memset((char *)bytes + known, 0, size - known);
    return 0;
}

static int image_write(struct medium *medium, const void *bytes, size_t size, uint64_t address)
{
    struct image *image = (struct image *)medium;
    if (bytes == &tile_bytes) {
        if (image->unwritten != NULL && address == image->unwritten->address)
            image->unwritten = NULL;
        return 0;
    }
    void *to = image_locate(image, size, address);
    if (to == NULL)
        return -1;
    memcpy(to, bytes, size);
    return 0;
}

/* Objects are made one after another, and reading one back costs only a copy. */
static herr_t limit_cache(hid_t access)
{
    H5AC_cache_config_t cache = {.version = H5AC__CURR_CACHE_CONFIG_VERSION};
    if (H5Pget_mdc_config(access, &cache) < 0)
        return -1;
    cache.set_initial_size = true;
    cache.initial_size = cache.min_size = cache.max_size = CACHE_SIZE;
    cache.incr_mode = H5C_incr__off;
    cache.flash_incr_mode = H5C_flash_incr__off;
    cache.decr_mode = H5C_decr__off;
    return H5Pset_mdc_config(access, &cache);
}

int image_create(struct image *image, uint64_t address, uint64_t data_end, struct error *err)
{
    *image = (struct image){
        .medium = {image_read, image_write, image_allocate, 0},
        .address = address,
        .data_end = data_end,
        .link_options = H5Pcreate(H5P_LINK_CREATE),
    };
    SCOPED_ID access = driver_access(&image->medium);
    SCOPED_ID creation = H5Pcreate(H5P_FILE_CREATE);
    if (H5Pset_char_encoding(image->link_options, H5T_CSET_UTF8) < 0 || limit_cache(access) < 0 ||
        H5Pset_libver_bounds(access, H5F_LIBVER_V110, H5F_LIBVER_V110) < 0 ||
        H5Pset_file_space_strategy(creation, H5F_FSPACE_STRATEGY_NONE, false, 1) < 0 ||
        H5Pset_obj_track_times(creation, false) < 0)
        return library_fail(err, ERROR_UNSUPPORTED);
    image->file = H5Fcreate("header", H5F_ACC_TRUNC, creation, access);
    return image->file < 0 ? library_fail(err, ERROR_UNSUPPORTED) : 0;
}

herr_t image_choose_index(struct image *image, bool tree)
{
    return H5Fset_libver_bounds(image->file, tree ? H5F_LIBVER_V18 : H5F_LIBVER_V110,
                                H5F_LIBVER_V110);
}

int image_link(struct image *image, hid_t dataset, const hsize_t *origin,
               const struct snapshot_tile *tile, struct error *err)
{
    image->unplaced = image->unwritten = tile;
    herr_t status =
        H5Dwrite_chunk(dataset, H5P_DEFAULT, tile->mask, origin, tile->size, &tile_bytes);
    bool linked = image->unplaced == NULL && image->unwritten == NULL;
    image->unplaced = image->unwritten = NULL;
    if (status < 0)
        return library_fail(err, ERROR_UNSUPPORTED);
    if (!linked)
        return error_set(err, ERROR_UNSUPPORTED, "libhdf5 did not link tile %u where it lies",
                         tile->number);
    return 0;
}

/* Empties `from` while it fills `to`, so that a large header is never in memory twice. */
static void move_bytes(struct buffer *from, char *to)
{
    while (from->count > MOVE_STEP) {
        from->capacity = from->count -= MOVE_STEP;
        memcpy(to + from->count, from->items + from->count, MOVE_STEP);
        from->items = memory_resize(from->items, from->capacity);
    }
    memcpy(to, from->items, from->count);
}

static int image_export(struct image *image, struct h5_header *header, struct error *err)
{
    if (load64(image->superblock + SUPERBLOCK_END_FIELD) != image->medium.length)
        return error_set(err, ERROR_UNSUPPORTED, "libhdf5 wrote a superblock with the wrong end");
    memcpy(header->superblock, image->superblock, SUPERBLOCK_SIZE);
    header->end = image->medium.length;
    header->size = image_size(image);
    header->bytes = memory_blocks(header->size);
    memset((char *)header->bytes + image->bytes.count, 0, header->size - image->bytes.count);
    move_bytes(&image->bytes, header->bytes);
    return 0;
}

int image_finish(struct image *image, struct h5_header *header, struct error *err)
{
    branch_close(&image->branch);
    library_close(&image->link_options);
    bool closed = image->file > 0 && H5Fclose(image->file) >= 0;
    int result = -1;
    if (header != NULL)
        result = closed ? image_export(image, header, err) : library_fail(err, ERROR_UNSUPPORTED);
    vec_free(&image->bytes);
    return result;
}
