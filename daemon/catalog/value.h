/* Types and typed values in the JSON forms of docs/protocol.md. */
#ifndef CATALOG_VALUE_H
#define CATALOG_VALUE_H

#include "proto/error.h"
#include "proto/memory.h"

#define RANK_LIMIT 32 /* HDF5's own */
#define NAME_LIMIT 4096

/* Checks a type of fixed size, and gives the bytes of one element. */
int type_check(const json_t *type, uint64_t *size, struct error *err);
/* The name for people of a checked type, such as "float32". The caller frees it. */
char *type_name(const json_t *type);
/* Writes one element of a checked type: NaN for floats, otherwise zeros. */
void type_default_fill(const json_t *type, void *element, size_t size);

/* Checks the value of an attribute, or of a whole array that lives in the header. */
int value_check(const json_t *value, struct error *err);

#endif
