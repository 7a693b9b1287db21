/* XXH3, 64 bits, through the library's run-time CPU dispatch where it has one. */
#ifndef BASE_HASH_H
#define BASE_HASH_H

#include "base/memory.h"
#include "config.h"

#include <xxhash.h>
#if defined(HAVE_XXH_X86DISPATCH_H) && defined(HAVE_XXH3_64BITS_DISPATCH)
#include <xxh_x86dispatch.h> /* redirects XXH3_64bits and XXH3_64bits_update */
#endif

#include <stdint.h>
#include <stdlib.h>

/* A running hash, for XXH3_64bits_update. hash_end frees it. */
static inline XXH3_state_t *hash_begin(void)
{
    XXH3_state_t *state = XXH3_createState();
    if (state == NULL || XXH3_64bits_reset(state) != XXH_OK)
        memory_exhausted();
    return state;
}

static inline uint64_t hash_end(XXH3_state_t *state)
{
    uint64_t hash = XXH3_64bits_digest(state);
    XXH3_freeState(state);
    return hash;
}

#endif
