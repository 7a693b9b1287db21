#include "client/ctl/source.h"

#include "base/os/os.h"
#include "base/path.h"

#include <assert.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <sys/stat.h>
#include <unistd.h>

#define WINDOW_SIZE MIB
/* A block of a Fortran-ordered array is scattered over the whole file, so fewer are quicker. */
#define BLOCK_SIZE (32 * MIB)
/* Runs that are further apart than this are read one by one. */
#define SKIP_SIZE (8 * KIB)
/* The kernel caches a file in pieces of up to this size, and drops only whole ones. */
#define CACHE_PIECE (4 * MIB)

/* Bytes that are at hand, and where they start. */
struct source_span {
    struct buffer bytes;
    uint64_t start;
};

struct source {
    int fd;
    uint64_t file_size;
    struct source_array array;
    struct source_span window; /* of the file */
    struct source_span block;  /* of the array in C order, for a file in Fortran order */
};

static int read_exactly(const struct source *source, uint64_t offset, char *to, size_t size,
                        struct error *err)
{
    while (size > 0) {
        ssize_t got = OS_RETRY(pread(source->fd, to, MIN(size, OS_TRANSFER_LIMIT), (off_t)offset));
        if (got <= 0)
            return error_set(err, ERROR_STORAGE, "cannot read %s: %s", source->array.path,
                             got == 0 ? "it became shorter" : strerror(errno));
        to += got;
        offset += (uint64_t)got;
        size -= (size_t)got;
    }
    return 0;
}

static bool holds(const struct source_span *span, uint64_t offset, size_t size)
{
    return offset >= span->start && offset + size <= span->start + span->bytes.count;
}

/* Makes the window hold `size` bytes of the file, reading `ahead` bytes or more if it does not. */
static int view(struct source *source, uint64_t offset, size_t size, size_t ahead,
                const char **bytes, struct error *err)
{
    struct source_span *window = &source->window;
    if (!holds(window, offset, size)) {
        uint64_t passed = window->start / CACHE_PIECE * CACHE_PIECE;
        if (!source->array.header.fortran_order && offset > passed)
            os_drop_cache(source->fd, passed, offset - passed);
        size_t length = MAX(size, MIN(ahead, source->file_size - offset));
        window->bytes.count = 0;
        vec_reserve(&window->bytes, length);
        if (read_exactly(source, offset, window->bytes.items, length, err) != 0)
            return -1;
        window->start = offset;
        window->bytes.count = length;
    }
    *bytes = window->bytes.items + (offset - window->start);
    return 0;
}

/* A run of the array in C order that is also a box: fixed indices before `axis`, some of `axis`,
 * and all of the later ones. Strides are in bytes. */
struct box {
    size_t axis;
    uint64_t count[RANK_LIMIT], file_stride[RANK_LIMIT], block_stride[RANK_LIMIT];
    uint64_t start, file_start;
};

static struct box box_at(const struct source *source, uint64_t offset)
{
    const struct npy_header *header = &source->array.header;
    struct box box = {.file_start = header->data_offset};
    uint64_t stride = header->element_size;
    for (size_t i = 0; i < header->rank; stride *= header->shape[i++]) {
        box.count[i] = header->shape[i];
        box.file_stride[i] = stride;
    }
    stride = header->element_size;
    for (size_t i = header->rank; i-- > 0; stride *= header->shape[i])
        box.block_stride[i] = stride;
    box.count[0] = source->array.whole_rows;
    for (;; box.axis++) {
        uint64_t step = box.block_stride[box.axis];
        assert(step > 0);
        uint64_t index = (offset - box.start) / step;
        box.start += index * step;
        box.file_start += index * box.file_stride[box.axis];
        if (step <= BLOCK_SIZE || box.axis + 1 == header->rank) {
            box.count[box.axis] = MIN(box.count[box.axis] - index, MAX(BLOCK_SIZE / step, 1));
            return box;
        }
    }
}

/* Copies the box's extent over the axes up to `axis`, in the order of the file. */
/* NOLINTNEXTLINE(misc-no-recursion): bounded by the rank */
static int transpose(struct source *source, const struct box *box, size_t axis, uint64_t from,
                     char *to, struct error *err)
{
    uint64_t count = box->count[axis];
    uint64_t stride = box->file_stride[axis];
    size_t element_size = source->array.header.element_size;
    if (axis > box->axis) {
        for (uint64_t i = 0; i < count; i++)
            if (transpose(source, box, axis - 1, from + i * stride,
                          to + i * box->block_stride[axis], err) != 0)
                return -1;
        return 0;
    }
    uint64_t gap = (source->array.header.shape[axis] - count) * stride;
    for (uint64_t i = 0; i < count; i++) {
        const char *element = NULL;
        size_t ahead = gap > SKIP_SIZE ? MIN((count - i) * stride, WINDOW_SIZE) : WINDOW_SIZE;
        if (stride > SKIP_SIZE)
            ahead = 0;
        if (view(source, from + i * stride, element_size, ahead, &element, err) != 0)
            return -1;
        memcpy(to + i * box->block_stride[axis], element, element_size);
    }
    return 0;
}

static int load_block(struct source *source, uint64_t offset, struct error *err)
{
    struct box box = box_at(source, offset);
    struct buffer *bytes = &source->block.bytes;
    size_t size = box.count[box.axis] * box.block_stride[box.axis];
    bytes->count = 0;
    vec_reserve(bytes, size);
    if (transpose(source, &box, source->array.header.rank - 1, box.file_start, bytes->items, err) !=
        0)
        return -1;
    source->block.start = box.start;
    bytes->count = size;
    return 0;
}

int source_read(struct source *source, uint64_t offset, size_t size, struct buffer *out,
                struct error *err)
{
    const struct source_span *block = &source->block;
    out->count = 0;
    if (!source->array.header.fortran_order) {
        const char *bytes = NULL;
        if (view(source, source->array.header.data_offset + offset, size, WINDOW_SIZE, &bytes,
                 err) != 0)
            return -1;
        buffer_add(out, bytes, size);
        return 0;
    }
    for (uint64_t end = offset + size; offset < end;) {
        if (!holds(block, offset, 1) && load_block(source, offset, err) != 0)
            return -1;
        size_t length = MIN(end, block->start + block->bytes.count) - offset;
        buffer_add(out, block->bytes.items + (offset - block->start), length);
        offset += length;
    }
    return 0;
}

/* In Fortran order, the last elements of all rows lie together at the end of the file. */
static void count_rows(struct source *source)
{
    const struct npy_header *header = &source->array.header;
    uint64_t rows = header->rank > 0 ? header->shape[0] : 1;
    uint64_t lacking =
        header->data_size - MIN(header->data_size, source->file_size - header->data_offset);
    source->array.row_size = header->data_size / MAX(rows, 1);
    source->array.whole_rows = rows;
    if (lacking > 0)
        source->array.whole_rows -=
            MIN(rows, divide_up(lacking, header->fortran_order ? header->element_size
                                                               : source->array.row_size));
}

/* Makes the array whose header starts at `offset` the source's own. */
static int enter_array(struct source *source, uint64_t offset, struct error *err)
{
    struct npy_header *header = &source->array.header;
    size_t size = MIN(source->file_size - offset, NPY_HEADER_LIMIT);
    const char *bytes = "";
    /* Twice the limit, so that one window serves many small arrays. */
    if (size > 0 && view(source, offset, size, 2 * NPY_HEADER_LIMIT, &bytes, err) != 0)
        return -1;
    json_decref(header->type);
    if (npy_parse(bytes, size, header, err) != 0)
        return offset == 0
                   ? error_wrap(err, "%s", source->array.path)
                   : error_wrap(err, "%s, the array at byte %" PRIu64, source->array.path, offset);
    header->data_offset += offset;
    count_rows(source);

    uint64_t end = MIN(header->data_offset + header->data_size, source->file_size);
    source->array.bytes_after = source->file_size - end;
    size = MIN(source->array.bytes_after, 8);
    if (size > 0 && view(source, end, size, 0, &bytes, err) != 0)
        return -1;
    source->array.array_follows = npy_begins(bytes, size);
    return 0;
}

int source_open(const char *path, uint64_t array, struct source **opened, struct error *err)
{
    struct stat file;
    struct source *source = *opened = memory_zeroed(sizeof *source);
    *source = (struct source){.array.path = path, .fd = path_open(path, O_RDONLY)};
    if (source->fd < 0 || fstat(source->fd, &file) != 0)
        return error_set(err, ERROR_REFUSED, "cannot open %s: %s", path, strerror(errno));
    if (!S_ISREG(file.st_mode))
        return error_set(err, ERROR_REFUSED, "%s is not a regular file", path);
    source->file_size = (uint64_t)file.st_size;
    int result = enter_array(source, 0, err);
    for (uint64_t number = 0; result == 0 && number < array; number++) {
        if (!source->array.array_follows)
            return error_set(err, ERROR_REFUSED,
                             "%s has no array %" PRIu64 ": its last is --array %" PRIu64, path,
                             array, number);
        result = enter_array(source, source->file_size - source->array.bytes_after, err);
    }
    return result;
}

void source_close(struct source *source)
{
    if (source == NULL)
        return;
    if (source->fd >= 0) {
        os_drop_cache(source->fd, 0, 0);
        close(source->fd);
    }
    json_decref(source->array.header.type);
    vec_free(&source->window.bytes);
    vec_free(&source->block.bytes);
    free(source);
}

const struct source_array *source_array(const struct source *source)
{
    return &source->array;
}
