/* Any bytes as a stored tile, and as a plain one, under any pipeline of filters. */
#include "daemon/h5/codec.h"

#include <assert.h>

#define PREAMBLE 6

static json_t *choose_filters(const uint8_t *choices)
{
    static const int ids[] = {1, 2, 3, 32000, 32015, 32001};
    json_t *filters = json_array();
    for (size_t i = 0; i < 3; i++) {
        size_t choice = choices[i] % 8;
        if (choice < COUNT_OF(ids))
            json_array_append_new(
                filters, json_pack("{si s[i]}", "id", ids[choice], "params", choices[i] / 8));
    }
    return filters;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    if (size <= PREAMBLE)
        return 0;
    json_t *filters = choose_filters(data);
    struct schema schema = {.filters = filters, .tile_size = 1U + data[3] + 256U * data[4]};
    struct error err = {0};
    uint8_t *plain = memory_zeroed(schema.tile_size);
    (void)codec_decode(&schema, data[5], data + PREAMBLE, size - PREAMBLE, plain, &err);

    schema.tile_size = size;
    plain = memory_resize(plain, size);
    uint8_t *stored = memory_zeroed(size);
    size_t stored_size = codec_encode(&schema, data, stored);
    if (stored_size > 0) {
        int failed = codec_decode(&schema, 0, stored, stored_size, plain, &err);
        assert(!failed && memcmp(plain, data, size) == 0);
    }
    free(stored);
    free(plain);
    error_clear(&err);
    json_decref(filters);
    return 0;
}
