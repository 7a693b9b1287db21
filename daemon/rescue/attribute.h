/* Attributes of int64 values, kept in a dataset's header. libhdf5 will not touch any attribute of a
 * header that holds one of a later format than its own, such as a bool from HDF5 1.12 on. */
#ifndef RESCUE_ATTRIBUTE_H
#define RESCUE_ATTRIBUTE_H

#include "daemon/rescue/object.h"

/* The stored bytes of its value, which are empty if it is absent. */
struct buffer attribute_get(const struct object *object, const char *name);
/* For the dataset whose header is at `address`, and holds attributes already. */
void attribute_set(struct draft *draft, uint64_t address, const char *name,
                   const struct buffer *numbers);

#endif
