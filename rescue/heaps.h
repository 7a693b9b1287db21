/* The global heaps, which hold strings and other values of varying length. An element of such a
 * type names a collection by its address, and an object in it by number. */
#ifndef RESCUE_HEAPS_H
#define RESCUE_HEAPS_H

#include "rescue/datatype.h"

#define HEAPS_CACHED 1021

/* By rising gravity. */
enum value_state {
    VALUE_SOUND,
    VALUE_UNREAD, /* the allowance is used up */
    VALUE_DAMAGED,
};

struct collection;

/* Zeroed but for the draft, at first. */
struct heaps {
    struct draft *draft;
    uint64_t allowance;  /* how many more bytes it may read, which the caller sets */
    struct ranges space; /* of the collections that were read */
    struct collection *cache[HEAPS_CACHED];
    uint64_t cached_bytes;
};

/* Follows one element, of `type->size` bytes, to all that it points to. */
enum value_state heaps_check(struct heaps *heaps, const struct datatype *type,
                             const uint8_t *element);
void heaps_free(struct heaps *heaps);

#endif
