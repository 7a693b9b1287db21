/* The kinds of chunk index that have nodes, for index.c. Each reader adds what it finds to `index`.
 */
#ifndef FORMAT_INDEX_KINDS_H
#define FORMAT_INDEX_KINDS_H

#include "daemon/format/index_entries.h"

void btree1_read(struct index *index);
void btree1_read_strays(struct index *index, const struct ranges *taken);
uint64_t btree1_write(const struct index *index); /* returns the root's address */
uint64_t btree1_growth(const struct index *index, uint64_t number);
void btree2_read(struct index *index);
void fixed_array_read(struct index *index);
void extensible_array_read(struct index *index);
uint64_t arrays_growth(const struct index *index, uint64_t number);

#endif
