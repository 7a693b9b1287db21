/* Defining and finding datasets, and the protocol's form of what a caller passes for them. */
#ifndef CLIENT_DEFINE_H
#define CLIENT_DEFINE_H

#include "base/error.h"
#include "client/c/h5writer.h"

/* Creates or checks a dataset, taking over the reference to its definition. The client owns
 * the result. */
int define_dataset(h5writer *store, json_t *definition, h5writer_dataset **dataset,
                   struct error *err);

/* The protocol's form of a type as h5writer_definition spells it. */
int define_type_json(const char *type, json_t **json, struct error *err);

#endif
