/* Adopts files that are sound HDF5, but whose shapes, tiles, rows and marks are anything at all.
 * Unsound ones would only fuzz libhdf5, which adoption keeps in a child process for that reason. */
#include "base/text.h"
#include "daemon/adopt/adoption.h"
#include "daemon/catalog/record.h"
#include "daemon/h5/marks.h"
#include "daemon/h5/values.h"

#include <assert.h>
#include <sys/mman.h>
#include <unistd.h>

enum {
    MOST_ROWS = 12
};

struct input {
    const uint8_t *at, *end;
};

static unsigned take(struct input *input, unsigned below)
{
    return input->at < input->end ? *input->at++ % below : 0;
}

static void add_mark(hid_t object, const char *name, json_t *type, size_t count, const void *bytes,
                     size_t size)
{
    struct error err = {0};
    json_t *value = json_pack("{so s[I] so}", "type", type, "shape", (json_int_t)count, "data",
                              text_base64_json(bytes, size));
    int failed = value_write_attribute(object, name, value, &err);
    assert(!failed);
    json_decref(value);
}

static void add_marks(hid_t dataset, struct input *input)
{
    static const char *const rows[] = {"null", "\"ragged\"", "\"whole\"", "2", "5", "0", "[", "-1"};
    static const char *const flags[] = {"", ",\"grows\":true", ",\"shared\":true",
                                        ",\"spans\":true,\"grows\":true"};
    int64_t missing[4];
    for (size_t i = 0; i < COUNT_OF(missing); i++)
        missing[i] = (int64_t)take(input, MOST_ROWS + 2) - 1;
    size_t count = take(input, 5);
    if (count > 0)
        add_mark(dataset, MARK_MISSING, json_string("<i8"), count, missing, 8 * count);
    if (take(input, 2) == 0)
        return;
    unsigned choice = take(input, 32);
    char *text = text_format("{\"rows\":%s%s}", rows[choice % 8], flags[choice / 8]);
    add_mark(dataset, MARK_LAYOUT, json_sprintf("|S%zu", strlen(text)), 1, text, strlen(text));
    free(text);
}

static void add_dataset(hid_t file, const char *name, hsize_t rows, struct input *input)
{
    int rank = 1 + (int)take(input, 2);
    hsize_t shape[] = {take(input, 4) > 2 ? take(input, MOST_ROWS) : rows, 2};
    hsize_t tile[] = {1 + take(input, 5), 2 - take(input, 2)};
    hsize_t limits[] = {H5S_UNLIMITED, 2};
    unsigned storage = take(input, 4);
    SCOPED_ID creation = H5Pcreate(H5P_DATASET_CREATE);
    if (storage > 0)
        H5Pset_chunk(creation, rank, tile);
    if (storage > 1)
        (void)(storage == 2 ? H5Pset_deflate(creation, 1) : H5Pset_nbit(creation));
    SCOPED_ID space = H5Screate_simple(rank, shape, storage > 0 ? limits : NULL);
    SCOPED_ID dataset =
        H5Dcreate2(file, name, H5T_STD_I64LE, space, H5P_DEFAULT, creation, H5P_DEFAULT);
    for (hsize_t row = 0; row < shape[0]; row++) {
        int64_t values[] = {(int64_t)take(input, MOST_ROWS) - 2, take(input, MOST_ROWS)};
        SCOPED_ID memory = H5Screate_simple(1, (hsize_t[]){(hsize_t)rank}, NULL);
        H5Sselect_hyperslab(space, H5S_SELECT_SET, (hsize_t[]){row, 0}, NULL, (hsize_t[]){1, 2},
                            NULL);
        if (values[0] >= -1)
            H5Dwrite(dataset, H5T_NATIVE_INT64, memory, space, H5P_DEFAULT, values);
    }
    add_marks(dataset, input);
}

static struct buffer make_file(struct input *input)
{
    SCOPED_ID access = H5Pcreate(H5P_FILE_ACCESS);
    H5Pset_fapl_core(access, 64 * KIB, false);
    SCOPED_ID file = H5Fcreate("in memory", H5F_ACC_TRUNC, H5P_DEFAULT, access);
    hsize_t rows = take(input, MOST_ROWS);
    add_dataset(file, "x", rows, input);
    add_dataset(file, "x_spans", rows, input);
    H5Fflush(file, H5F_SCOPE_LOCAL);
    size_t size = (size_t)H5Fget_file_image(file, NULL, 0);
    struct buffer image = {memory_zeroed(size), size, size};
    H5Fget_file_image(file, image.items, size);
    return image;
}

/* NULL if the file is refused. */
static struct catalog *adopt(struct input *input, const struct catalog *old)
{
    unsigned choice = take(input, 4);
    struct adopt_options options = {choice == 1 ? "x_spans" : NULL, choice == 2,
                                    take(input, MOST_ROWS), choice == 3 ? take(input, 5) : 0};
    struct buffer image = make_file(input);
    struct h5_reader *reader = NULL;
    struct catalog *catalog = NULL;
    struct error err = {0};
    json_t *notices = json_array();
    int fd = memfd_create("input", 0);
    struct draft *draft = draft_open(fd, image.count, NULL);
    struct superblock superblock;
    int failed = write(fd, image.items, image.count) != (ssize_t)image.count ||
                 superblock_read(draft, &superblock) != SUPERBLOCK_READ ||
                 h5_reader_open(draft, &superblock, &reader, &err) != 0;
    assert(!failed);
    struct h5_objects objects = {0};
    h5_reader_list(reader, &objects);
    if (adoption_run(reader, &objects, &options, old, &catalog, notices, &err) == 0)
        failed = record_check(catalog, &err);
    assert(!failed && err.code != ERROR_CORRUPT);
    h5_objects_free(&objects);
    h5_reader_close(reader);
    draft_close(draft);
    close(fd);
    json_decref(notices);
    error_clear(&err);
    vec_free(&image);
    return catalog;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct input input = {data, data + size};
    struct catalog *first = adopt(&input, NULL);
    /* The same file again if the input is used up, as after an edit that moved nothing. */
    if (input.at == input.end)
        input.at = data;
    catalog_free(adopt(&input, first));
    catalog_free(first);
    return 0;
}
