/* The attributes that an object keeps in its header. */
#ifndef FORMAT_ATTRIBUTE_H
#define FORMAT_ATTRIBUTE_H

#include "daemon/format/heaps.h"

/* The name of the first one that points into a damaged heap, which the caller frees, or NULL. */
char *attribute_find_damaged(struct draft *draft, struct heaps *heaps, const struct object *object);

/* The rest is for int64 values. libhdf5 will not touch any attribute of a header that holds one of
 * a later format than its own, such as a bool from HDF5 1.12 on. */

/* The stored bytes of its value, which are empty if it is absent. */
struct buffer attribute_get(const struct object *object, const char *name);
/* For the dataset whose header is at `address`, and holds attributes already. */
void attribute_set(struct draft *draft, uint64_t address, const char *name,
                   const struct buffer *numbers);

#endif
