/* I4: the rows of a shared tile that belong to no chunk. For any thread. */
#ifndef STORE_GAPS_H
#define STORE_GAPS_H

#include "daemon/catalog/schema.h"

/* Sets the rows of a plain tile that are not among `rows` to the fill value, and returns whether
 * any had another. */
bool gaps_fill(const struct schema *schema, const struct ranges *rows, uint64_t number,
               char *plain);

#endif
