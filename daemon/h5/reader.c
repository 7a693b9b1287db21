#include "daemon/h5/reader.h"

#include "daemon/h5/driver.h"

#include <assert.h>
#include <errno.h>
#include <inttypes.h>
#include <jansson.h>

struct h5_reader {
    struct medium medium;
    struct draft *draft;
    bool owns_draft;
    struct superblock superblock;
    hid_t file;
    json_t *groups; /* path, with no slash before it -> address */
    uint64_t bytes_read;
    struct range last_read;
    struct ranges tail_reads;
    const struct ranges *data; /* NULL unless it is open to edit */
    bool hit_data;
};

/* libhdf5 gives offsets from the start of the file, and looks into a user block only to search for
 * the superblock. */
static int read_draft(struct medium *medium, void *bytes, size_t size, uint64_t offset)
{
    struct h5_reader *reader = (struct h5_reader *)medium;
    if (offset < draft_base(reader->draft)) {
        memset(bytes, 0, size);
        return 0;
    }
    uint64_t address = offset - draft_base(reader->draft);
    reader->last_read = (struct range){address, address + size};
    if (address >= reader->superblock.end)
        ranges_add(&reader->tail_reads, reader->last_read);
    /* Reading more than the file holds is going in circles. */
    reader->bytes_read += size;
    if (reader->bytes_read <= medium->length)
        draft_progress(reader->draft);
    return draft_read(reader->draft, address, bytes, size) == 0 ? 0 : -1;
}

static int write_draft(struct medium *medium, const void *bytes, size_t size, uint64_t offset)
{
    struct h5_reader *reader = (struct h5_reader *)medium;
    uint64_t base = draft_base(reader->draft), address = offset - base;
    if (offset < base || ranges_touch(reader->data, (struct range){address, address + size}))
        reader->hit_data = true;
    else
        draft_write(reader->draft, address, bytes, size);
    return 0;
}

/* The unit in which the file grows. */
static uint64_t growth_unit(const struct h5_reader *reader)
{
    return MAX(reader->superblock.page_size, 8);
}

/* The gap keeps libhdf5 from growing a block at the end in place, which it would not tell us. */
static uint64_t allocate(struct medium *medium, H5FD_mem_t type, uint64_t size)
{
    (void)type;
    uint64_t unit = growth_unit((struct h5_reader *)medium), address = medium->length;
    medium->length += (divide_up(size, unit) + 1) * unit;
    return address;
}

/* Opens the draft in libhdf5, in place of what was open. */
static int load(struct h5_reader *reader, struct error *err)
{
    LIBRARY_SCOPE;
    library_close(&reader->file);
    json_decref(reader->groups);
    reader->groups = json_object();
    reader->bytes_read = 0;
    reader->medium = (struct medium){
        .read = read_draft, .length = draft_base(reader->draft) + draft_end(reader->draft)};
    if (reader->data != NULL) {
        reader->medium.write = write_draft;
        reader->medium.allocate = allocate;
        reader->medium.length += growth_unit(reader);
    }
    SCOPED_ID access = driver_access(&reader->medium);
    reader->file = H5Fopen("source", reader->data != NULL ? H5F_ACC_RDWR : H5F_ACC_RDONLY, access);
    return reader->file < 0 ? library_fail(err, ERROR_CORRUPT) : 0;
}

static int start(struct h5_reader initial, struct h5_reader **opened, struct error *err)
{
    struct h5_reader *reader = memory_copy(&initial, sizeof initial);
    if (load(reader, err) != 0) {
        h5_reader_close(reader);
        return -1;
    }
    *opened = reader;
    return 0;
}

int h5_reader_open_path(const char *path, void (*progress)(void), struct h5_reader **reader,
                        struct error *err)
{
    struct h5_reader initial = {.draft = draft_open_path(path, progress), .owns_draft = true};
    if (initial.draft == NULL)
        return error_set(err, ERROR_UNAVAILABLE, "%s", strerror(errno));
    /* Metadata is scattered among the data, which reading ahead would pull into the cache. */
    draft_stop_readahead(initial.draft);
    superblock_read(initial.draft, &initial.superblock); /* if it is bad, libhdf5 says why */
    return start(initial, reader, err);
}

int h5_reader_open(struct draft *draft, const struct superblock *superblock,
                   struct h5_reader **reader, struct error *err)
{
    return start((struct h5_reader){.draft = draft, .superblock = *superblock}, reader, err);
}

int h5_reader_open_to_edit(struct draft *draft, const struct superblock *superblock,
                           const struct ranges *data, struct h5_reader **reader, struct error *err)
{
    return start((struct h5_reader){.draft = draft, .superblock = *superblock, .data = data},
                 reader, err);
}

int h5_reader_reload(struct h5_reader *reader, struct error *err)
{
    assert(reader->data == NULL);
    superblock_mark_closed(reader->draft, &reader->superblock);
    reader->superblock.end = draft_end(reader->draft);
    draft_trust_changes(reader->draft, true);
    return load(reader, err);
}

int h5_reader_finish_edits(struct h5_reader *reader, bool *hit_data, struct error *err)
{
    assert(reader->data != NULL);
    LIBRARY_SCOPE;
    int result = H5Fclose(reader->file) < 0 ? library_fail(err, ERROR_CORRUPT) : 0;
    reader->file = H5I_INVALID_HID;
    draft_extend(reader->draft, reader->medium.length - draft_base(reader->draft));
    *hit_data = reader->hit_data;
    return result;
}

void h5_reader_close(struct h5_reader *reader)
{
    if (reader == NULL)
        return;
    LIBRARY_SCOPE;
    library_close(&reader->file);
    if (reader->owns_draft)
        draft_close(reader->draft);
    vec_free(&reader->tail_reads);
    json_decref(reader->groups);
    free(reader);
}

int h5_reader_bytes(struct h5_reader *reader, void *bytes, size_t size, uint64_t address,
                    struct error *err)
{
    draft_progress(reader->draft);
    int failure = draft_read(reader->draft, address, bytes, size);
    if (failure != 0)
        return error_set(err, ERROR_STORAGE, "cannot read at byte %" PRIu64 ": %s", address,
                         strerror(failure));
    return 0;
}

const struct ranges *h5_reader_tail_reads(const struct h5_reader *reader)
{
    return &reader->tail_reads;
}

struct draft *h5_reader_draft(const struct h5_reader *reader)
{
    return reader->draft;
}

const struct superblock *h5_reader_superblock(const struct h5_reader *reader)
{
    return &reader->superblock;
}

int64_t h5_reader_file(const struct h5_reader *reader)
{
    library_assert_entered();
    return reader->file;
}

void h5_reader_note_group(struct h5_reader *reader, const char *path, uint64_t address)
{
    json_object_set_new_nocheck(reader->groups, path + (*path == '/'),
                                json_integer((json_int_t)address));
}

static hid_t open_by_address(hid_t file, uint64_t address)
{
#if H5_VERSION_GE(1, 12, 0)
    H5O_token_t token;
    return H5VLnative_addr_to_token(file, address, &token) < 0 ? H5I_INVALID_HID
                                                               : H5Oopen_by_token(file, token);
#else
    return H5Oopen_by_addr(file, address);
#endif
}

int64_t h5_reader_approach(struct h5_reader *reader, const char *path, const char **rest)
{
    library_assert_entered();
    const char *start = path + (*path == '/');
    const char *slash = strrchr(start, '/');
    const json_t *address = slash != NULL && slash[1] != '\0'
                                ? json_object_getn(reader->groups, start, (size_t)(slash - start))
                                : NULL;
    *rest = address != NULL ? slash + 1 : path;
    if (address != NULL)
        return open_by_address(reader->file, (uint64_t)json_integer_value(address));
    return H5Iinc_ref(reader->file) < 0 ? H5I_INVALID_HID : reader->file;
}

int64_t h5_reader_object(struct h5_reader *reader, const char *path)
{
    SCOPED_ID group = h5_reader_approach(reader, path, &path);
    return H5Oopen(group, path, H5P_DEFAULT);
}

void h5_reader_note_damage(struct h5_reader *reader)
{
    draft_note_damage(reader->draft, reader->last_read.start, range_size(reader->last_read));
}
