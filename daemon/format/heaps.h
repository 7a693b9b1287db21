/* The global heaps, which hold strings and other values of varying length. An element of such a
 * type names a collection by its address, and an object in it by number. */
#ifndef FORMAT_HEAPS_H
#define FORMAT_HEAPS_H

#include "daemon/format/datatype.h"

/* By rising gravity. */
enum value_state {
    VALUE_SOUND,
    VALUE_UNREAD, /* the allowance is used up */
    VALUE_DAMAGED,
};

struct heaps;

struct heaps *heaps_new(struct draft *draft);
void heaps_free(struct heaps *heaps);

/* How many more bytes it may read, which is none at first. */
void heaps_set_allowance(struct heaps *heaps, uint64_t bytes);
uint64_t heaps_allowance(const struct heaps *heaps);
/* The space of the collections that were read. */
const struct ranges *heaps_space(const struct heaps *heaps);

/* Follows one element, of `type->size` bytes, to all that it points to. */
enum value_state heaps_check(struct heaps *heaps, const struct datatype *type,
                             const uint8_t *element);

#endif
