/* A daemon's description of a dataset and its answer to `locate`, as [description, entry]: whatever
 * the C client accepts leads to each byte of the part, and to none outside it. */
#include "client/c/place.h"

#include <assert.h>

#define LARGEST (64 * KIB)

static void scatter_all(const struct place *place)
{
    char *part = memory_zeroed(place->size);
    char bytes[100];
    memset(bytes, 1, sizeof bytes);
    uint64_t budget = 4 * LARGEST;
    for (uint64_t i = 0; i < place->block_count && budget > 0; i++) {
        struct block block = place_block(place, i);
        budget -= MIN(budget, block.size);
        for (uint64_t at = 0; at < MIN(block.size, LARGEST * 4); at += sizeof bytes)
            place_scatter(place, &block, at, bytes, MIN(sizeof bytes, block.size - at), part);
    }
    assert(budget == 0 || memchr(part, 0, place->size) == NULL);
    free(part);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct error err = {0};
    struct place place;
    json_t *pair = json_loadb((const char *)data, size, 0, NULL);
    h5writer_dataset *dataset = dataset_from_description(json_array_get(pair, 0), &err);
    if (dataset != NULL && place_parse(dataset, json_array_get(pair, 1), &place, &err) == 0 &&
        !place.filtered && place.size <= LARGEST)
        scatter_all(&place);
    if (dataset != NULL)
        dataset_free(dataset);
    error_clear(&err);
    json_decref(pair);
    return 0;
}
