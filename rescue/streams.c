#include "rescue/streams.h"

#include "base/hash.h"
#include "daemon/catalog/schema.h"
#include "daemon/h5/codec.h"

#include <libdeflate.h>
#include <zstd.h>

#define LARGEST_TILE (128 * MIB)
#define READ_AHEAD MIB
#define FLETCHER_SIZE 4
#define ZLIB_START 0x78
#define ZSTD_START 0x28

struct streams {
    struct draft *draft;
    struct libdeflate_decompressor *inflater;
    struct range loaded;
    struct buffer window, plain;
};

struct streams *streams_new(struct draft *draft)
{
    struct streams streams = {.draft = draft, .inflater = libdeflate_alloc_decompressor()};
    if (streams.inflater == NULL)
        memory_exhausted();
    return memory_copy(&streams, sizeof streams);
}

void streams_free(struct streams *streams)
{
    libdeflate_free_decompressor(streams->inflater);
    vec_free(&streams->window);
    vec_free(&streams->plain);
    free(streams);
}

static json_int_t filter_from_end(const struct array *array, size_t back)
{
    const json_t *filter =
        json_array_get(array->filters, json_array_size(array->filters) - 1 - back);
    return json_integer_value(json_object_get(filter, "id"));
}

static bool ends_with_checksum(const struct array *array)
{
    return filter_from_end(array, 0) == FILTER_FLETCHER;
}

static json_int_t compressor(const struct array *array)
{
    return filter_from_end(array, ends_with_checksum(array));
}

bool streams_suit(const struct array *array)
{
    return (compressor(array) == FILTER_DEFLATE || compressor(array) == FILTER_ZSTD) &&
           array->tile_size <= LARGEST_TILE &&
           codec_can_decode(&(struct schema){.filters = array->filters});
}

/* Gives the bytes at `address`, and how many of them a tile may take. */
static const uint8_t *view(struct streams *streams, const struct array *array, uint64_t address,
                           size_t *size)
{
    uint64_t left = draft_stored_end(streams->draft) - address;
    *size = MIN(array->tile_size + array->tile_size / 8 + KIB, left);
    if (address < streams->loaded.start || address + *size > streams->loaded.stop) {
        size_t wanted = MIN(*size + MAX(*size / 2, READ_AHEAD), left);
        vec_reserve(&streams->window, wanted);
        draft_read_data(streams->draft, address, streams->window.items, wanted);
        streams->loaded = (struct range){address, address + wanted};
    }
    return (const uint8_t *)streams->window.items + (address - streams->loaded.start);
}

/* The stored size of the tile that seems to start at `bytes`, or 0. */
static size_t measure(struct streams *streams, const struct array *array, const uint8_t *bytes,
                      size_t size)
{
    size_t taken = 0, made = 0;
    if (compressor(array) == FILTER_ZSTD) {
        taken = ZSTD_findFrameCompressedSize(bytes, size);
        if (ZSTD_isError(taken))
            return 0;
    } else if (libdeflate_zlib_decompress_ex(streams->inflater, bytes, size, streams->plain.items,
                                             array->tile_size + FLETCHER_SIZE, &taken,
                                             &made) != LIBDEFLATE_SUCCESS) {
        return 0;
    }
    taken += ends_with_checksum(array) ? FLETCHER_SIZE : 0;
    return taken <= size ? taken : 0;
}

static bool decode(struct streams *streams, const struct array *array, const uint8_t *bytes,
                   size_t size, struct stream *stream)
{
    const struct schema schema = {.filters = array->filters,
                                  .element_size = array->element_size,
                                  .tile_size = array->tile_size};
    const uint8_t *plain = (const uint8_t *)streams->plain.items;
    struct error err = {0};
    bool valid = codec_decode(&schema, 0, bytes, size, streams->plain.items, &err) == 0;
    error_clear(&err);
    if (valid) {
        uint64_t row_size = array->tile_size / array->tile[0];
        stream->used_rows =
            divide_up(array_size_before_fill(array, plain, array->tile_size), row_size);
        stream->first_row = XXH3_64bits(plain, row_size);
    }
    return valid;
}

bool streams_find(struct streams *streams, const struct array *array, struct range starts,
                  struct stream *stream)
{
    int start = compressor(array) == FILTER_ZSTD ? ZSTD_START : ZLIB_START;
    uint64_t stop = MIN(starts.stop, draft_stored_end(streams->draft));
    vec_reserve(&streams->plain, array->tile_size + FLETCHER_SIZE);
    for (uint64_t at = starts.start; at < stop;) {
        size_t size;
        const uint8_t *bytes = view(streams, array, at, &size);
        draft_progress(streams->draft);
        if (bytes[0] != start) {
            const uint8_t *next = memchr(bytes, start, size);
            at += next != NULL ? (uint64_t)(next - bytes) : size;
            continue;
        }
        size = measure(streams, array, bytes, size);
        if (size > 0 && decode(streams, array, bytes, size, stream)) {
            stream->space = (struct range){at, at + size};
            return true;
        }
        at += MAX(size, 1);
    }
    return false;
}
