#include "daemon/h5/codec.h"

#include "base/endian.h"
#include "daemon/catalog/schema.h"

#include <libdeflate.h>
#include <lzf.h>
#include <zstd.h>

#define FAST_LEVEL 1
#define CHECKSUM_SIZE 4

struct pass {
    const uint8_t *in;
    size_t size;
    uint8_t *out;
    size_t room;
    size_t width; /* the filter's first parameter, which for shuffle is the size of an element */
};

/* Gives the size of its output, or 0 if the input is bad or the output has no room. */
typedef size_t filter_step(struct pass pass);

/* Inlined with a constant width, these loops unroll. */
__attribute__((always_inline)) static inline void
transpose(const uint8_t *restrict in, uint8_t *restrict out, size_t count, size_t width, bool undo)
{
    for (size_t element = 0; element < count; element++) {
#pragma GCC unroll 8
        for (size_t byte = 0; byte < width; byte++) {
            if (undo)
                out[element * width + byte] = in[byte * count + element];
            else
                out[byte * count + element] = in[element * width + byte];
        }
    }
}

__attribute__((always_inline)) static inline size_t reorder(struct pass pass, bool undo)
{
    if (pass.size > pass.room || pass.width == 0)
        return 0;
    size_t count = pass.size / pass.width;
    if (pass.width == 2)
        transpose(pass.in, pass.out, count, 2, undo);
    else if (pass.width == 4)
        transpose(pass.in, pass.out, count, 4, undo);
    else if (pass.width == 8)
        transpose(pass.in, pass.out, count, 8, undo);
    else
        transpose(pass.in, pass.out, count, pass.width, undo);
    memcpy(pass.out + count * pass.width, pass.in + count * pass.width, pass.size % pass.width);
    return pass.size;
}

static size_t shuffle_encode(struct pass pass)
{
    return reorder(pass, false);
}

static size_t shuffle_decode(struct pass pass)
{
    return reorder(pass, true);
}

static size_t deflate_encode(struct pass pass)
{
    struct libdeflate_compressor *state = libdeflate_alloc_compressor(FAST_LEVEL);
    if (state == NULL)
        abort();
    size_t size = libdeflate_zlib_compress(state, pass.in, pass.size, pass.out, pass.room);
    libdeflate_free_compressor(state);
    return size;
}

static size_t deflate_decode(struct pass pass)
{
    struct libdeflate_decompressor *state = libdeflate_alloc_decompressor();
    if (state == NULL)
        abort();
    size_t size = 0;
    bool good = libdeflate_zlib_decompress(state, pass.in, pass.size, pass.out, pass.room, &size) ==
                LIBDEFLATE_SUCCESS;
    libdeflate_free_decompressor(state);
    return good ? size : 0;
}

static size_t zstd_encode(struct pass pass)
{
    size_t size = ZSTD_compress(pass.out, pass.room, pass.in, pass.size, FAST_LEVEL);
    return ZSTD_isError(size) ? 0 : size;
}

static size_t zstd_decode(struct pass pass)
{
    size_t size = ZSTD_decompress(pass.out, pass.room, pass.in, pass.size);
    return ZSTD_isError(size) ? 0 : size;
}

static size_t lzf_encode(struct pass pass)
{
    return lzf_compress(pass.in, (unsigned)pass.size, pass.out, (unsigned)pass.room);
}

static size_t lzf_decode(struct pass pass)
{
    return lzf_decompress(pass.in, (unsigned)pass.size, pass.out, (unsigned)pass.room);
}

/* The remainder by 65,535, but HDF5 gives 0 only for 0. */
static uint64_t fold(uint64_t sum)
{
    return sum == 0 ? 0 : (sum - 1) % 65535 + 1;
}

static uint32_t fletcher32(const uint8_t *bytes, size_t size)
{
    uint64_t low = 0;
    uint64_t high = 0;
    for (size_t at = 0; at < size;) {
        for (size_t stop = MIN(size, at + MIB); at < stop; at += 2) {
            low += (uint64_t)bytes[at] << 8 | (at + 1 < size ? bytes[at + 1] : 0U);
            high += low;
        }
        low = fold(low);
        high = fold(high);
    }
    return (uint32_t)(high << 16 | low);
}

static size_t fletcher_encode(struct pass pass)
{
    if (pass.size + CHECKSUM_SIZE > pass.room)
        return 0;
    memcpy(pass.out, pass.in, pass.size);
    store32(pass.out + pass.size, fletcher32(pass.in, pass.size));
    return pass.size + CHECKSUM_SIZE;
}

static size_t fletcher_decode(struct pass pass)
{
    size_t size = pass.size - CHECKSUM_SIZE;
    if (pass.size < CHECKSUM_SIZE || size > pass.room)
        return 0;
    /* Before 1.6.3, libhdf5 swapped the bytes of each half. It still accepts that. */
    uint32_t stored = load32(pass.in + size), sum = fletcher32(pass.in, size);
    if (stored != sum && stored != ((sum & 0x00ff00ffU) << 8 | (sum >> 8 & 0x00ff00ffU)))
        return 0;
    memcpy(pass.out, pass.in, size);
    return size;
}

static const struct filter {
    json_int_t id;
    const char *name;
    filter_step *encode, *decode;
    bool compresses;
} known_filters[] = {
    {FILTER_DEFLATE, "gzip", deflate_encode, deflate_decode, true},
    {FILTER_SHUFFLE, "shuffle", shuffle_encode, shuffle_decode, false},
    {FILTER_FLETCHER, "fletcher32", fletcher_encode, fletcher_decode, false},
    {FILTER_LZF, "lzf", lzf_encode, lzf_decode, true},
    {FILTER_ZSTD, "zstd", zstd_encode, zstd_decode, true},
};

static json_int_t filter_id(const json_t *filters, size_t position)
{
    return json_integer_value(json_object_get(json_array_get(filters, position), "id"));
}

static const struct filter *filter_at(const json_t *filters, size_t position)
{
    for (size_t i = 0; i < COUNT_OF(known_filters); i++) {
        if (known_filters[i].id == filter_id(filters, position))
            return &known_filters[i];
    }
    return NULL;
}

/* Bytes on their way through the filters, which take turns at two scratch buffers. */
struct pipeline {
    const struct schema *schema;
    const uint8_t *bytes;
    size_t size;
    uint8_t *scratch[2];
};

/* `last` is where the final step writes, and NULL for the others. */
static void pipeline_step(struct pipeline *pipeline, size_t position, filter_step *step, void *last)
{
    const struct schema *schema = pipeline->schema;
    const json_t *params = json_object_get(json_array_get(schema->filters, position), "params");
    struct pass pass = {pipeline->bytes, pipeline->size, last, schema->tile_size,
                        (size_t)json_integer_value(json_array_get(params, 0))};
    if (last == NULL) {
        uint8_t **scratch = &pipeline->scratch[pipeline->bytes == pipeline->scratch[0]];
        pass.room += pass.room / 8 + KIB; /* a step may make it larger */
        pass.out = *scratch = memory_resize(*scratch, pass.room);
    }
    pipeline->size = pass.size == 0 ? 0 : step(pass);
    pipeline->bytes = pass.out;
}

static void pipeline_clear(struct pipeline *pipeline)
{
    free(pipeline->scratch[0]);
    free(pipeline->scratch[1]);
}

size_t codec_encode(const struct schema *schema, const void *plain, void *out)
{
    if (!codec_can_decode(schema))
        return 0;
    struct pipeline pipeline = {schema, plain, schema->tile_size, {0}};
    size_t count = json_array_size(schema->filters);
    for (size_t i = 0; i < count; i++)
        pipeline_step(&pipeline, i, filter_at(schema->filters, i)->encode,
                      i + 1 == count ? out : NULL);
    pipeline_clear(&pipeline);
    return pipeline.size < schema->tile_size ? pipeline.size : 0;
}

static int wrong_size(const struct schema *schema, size_t size, struct error *err)
{
    return error_set(err, ERROR_CORRUPT, "a tile holds %zu bytes in place of %zu", size,
                     (size_t)schema->tile_size);
}

int codec_unfilter(const struct schema *schema, uint16_t mask, const void *stored, size_t size,
                   void *plain, size_t *plain_size, struct error *err)
{
    struct pipeline pipeline = {schema, stored, size, {0}};
    unsigned pending = schema_plain_mask(schema) & ~(unsigned)mask;
    if (pending == 0 && size > schema->tile_size)
        return wrong_size(schema, size, err);
    if (pending == 0 && size > 0)
        memcpy(plain, stored, size);
    int result = 0;
    for (size_t i = json_array_size(schema->filters); result == 0 && i-- > 0;) {
        if ((pending >> i & 1) == 0)
            continue;
        pending ^= 1U << i;
        const struct filter *filter = filter_at(schema->filters, i);
        if (filter == NULL) {
            result = error_set(err, ERROR_UNSUPPORTED, "only libhdf5 can undo HDF5 filter %lld",
                               filter_id(schema->filters, i));
            break;
        }
        pipeline_step(&pipeline, i, filter->decode, pending == 0 ? plain : NULL);
        if (pipeline.size == 0)
            result = error_set(err, ERROR_CORRUPT, "a tile is not valid %s data", filter->name);
    }
    pipeline_clear(&pipeline);
    *plain_size = pipeline.size;
    return result;
}

int codec_decode(const struct schema *schema, uint16_t mask, const void *stored, size_t size,
                 void *plain, struct error *err)
{
    size_t plain_size = 0;
    if (codec_unfilter(schema, mask, stored, size, plain, &plain_size, err) != 0)
        return -1;
    return plain_size == schema->tile_size ? 0 : wrong_size(schema, plain_size, err);
}

bool codec_can_decode(const struct schema *schema)
{
    for (size_t i = 0; i < json_array_size(schema->filters); i++) {
        if (filter_at(schema->filters, i) == NULL)
            return false;
    }
    return true;
}

const char *codec_compression(const json_t *filters)
{
    for (size_t i = 0; i < json_array_size(filters); i++) {
        const struct filter *filter = filter_at(filters, i);
        if (filter != NULL && filter->compresses)
            return filter->name;
    }
    return NULL;
}
