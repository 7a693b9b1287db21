/* What the parsers of the kinds of chunk index share. */
#ifndef FORMAT_INDEX_ENTRIES_H
#define FORMAT_INDEX_ENTRIES_H

#include "daemon/format/index.h"

/* Loads a node, which is bad if it overlaps another: no walk can then loop. */
struct fields index_load_node(struct index *index, uint64_t address, uint64_t size, bool checked);
/* Adds the tile at a position in the grid. Its `number` is not read. */
void index_add(struct index *index, const uint64_t *position, struct found_tile tile);
/* Takes an address, with a size and mask if the dataset has filters, from all of `entry`. */
struct found_tile index_take_entry(struct index *index, struct fields *entry);
/* Adds the tile that is element `element` of an array over the maximum shape. */
void index_add_element(struct index *index, uint64_t element, struct found_tile tile);

#endif
