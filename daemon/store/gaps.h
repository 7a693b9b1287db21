/* The rows within a plain shared tile, and the gaps between them (I4). For any thread. */
#ifndef STORE_GAPS_H
#define STORE_GAPS_H

#include "base/paged_ranges.h"
#include "daemon/catalog/schema.h"

/* Where its share of `rows` lies in the tile at `address`. */
struct range tile_place_of_rows(const struct schema *schema, uint64_t number, struct range rows,
                                uint64_t address);
/* Sets the rows of a plain tile that are not among `rows` to the fill value, and returns whether
 * any had another. */
bool gaps_fill(const struct schema *schema, const struct paged_ranges *rows, uint64_t number,
               char *plain);

#endif
