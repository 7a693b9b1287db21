/* Between the types of docs/protocol.md and libhdf5's, which are laid out as h5py's are. */
#ifndef H5_TYPES_H
#define H5_TYPES_H

#include "daemon/h5/library.h"

#include <stdbool.h>

/* A new identifier for a checked type, those of varying length included, or a negative one. */
hid_t type_build(const json_t *type);
/* A type of fixed size that type_build turns into an equal one, or NULL if there can be none. */
json_t *type_describe(hid_t type);

/* Whether any part of the type has a varying length. */
bool type_varies(hid_t type);
/* The bytes of one element in a file. */
uint64_t type_stored_size(hid_t type);

#endif
