/* Types and typed values in the JSON forms of docs/protocol.md. */
#ifndef CATALOG_VALUE_H
#define CATALOG_VALUE_H

#include "base/error.h"
#include "base/memory.h"

#include <stdbool.h>

/* Chunks, rows and addresses stay below this, so that JSON and sums of two can hold them. */
#define NUMBER_LIMIT (UINT64_C(1) << 62)
#define RANK_LIMIT 32 /* HDF5's own */
#define NAME_LIMIT 4096

/* False unless `json` is an integer from 0 up to, but without, NUMBER_LIMIT. */
bool number_parse(const json_t *json, uint64_t *number);
static inline json_t *number_json(uint64_t number)
{
    return json_integer((json_int_t)number);
}

/* Reads at most RANK_LIMIT sizes whose product is below NUMBER_LIMIT. */
int shape_parse(const json_t *json, uint64_t *shape, unsigned *rank, uint64_t *elements,
                struct error *err);

/* Checks a type of fixed size, and gives the bytes of one element. */
int type_check(const json_t *type, uint64_t *size, struct error *err);
/* Whether any part of a checked type is in libhdf5's own encoding. */
bool type_is_encoded(const json_t *type);
/* The name for people of a checked type, such as "float32". The caller frees it. */
char *type_name(const json_t *type);
/* Writes one element of a checked type: NaN for floats, otherwise zeros. */
void type_default_fill(const json_t *type, void *element, size_t size);

/* "<f16" and "<c32" are this machine's long double, whose bytes mean other numbers elsewhere. If a
 * checked type has them, the first call notes which kind that is in the value or description that
 * holds the type. The second fails if the holder has a note of another kind. */
void value_note_long_double(json_t *holder, const json_t *type);
int value_check_long_double(const json_t *holder, struct error *err);

/* Checks the value of an attribute, or of a whole array that lives in the header. */
int value_check(const json_t *value, struct error *err);

#endif
