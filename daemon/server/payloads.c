#include "daemon/server/payloads.h"

#define LEAST_LARGE (256 * KIB)

struct payload payloads_take(struct payloads *spares, const struct writes *writes)
{
    size_t lead = writes->items[0].offset % BLOCK;
    size_t needed = lead + writes_size(writes);
    struct payload payload = {.capacity = WRITE_LIMIT};
    if (needed < LEAST_LARGE || needed > WRITE_LIMIT)
        payload = (struct payload){memory_blocks(needed + 1), needed + 1, NULL};
    else if (spares->count > 0)
        payload.memory = spares->items[--spares->count];
    else
        payload.memory = memory_huge_pages(WRITE_LIMIT);
    payload.bytes = payload.memory + lead;
    return payload;
}

void payloads_give_back(struct payloads *spares, struct payload payload)
{
    if (payload.capacity == WRITE_LIMIT)
        vec_push(spares, payload.memory);
    else
        free(payload.memory);
}

void payloads_free(struct payloads *spares)
{
    vec_foreach (memory, spares)
        free(*memory);
    vec_free(spares);
}
