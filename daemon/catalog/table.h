/* A sparse array of small entries. Memory follows the entries in use, not the highest index. */
#ifndef CATALOG_TABLE_H
#define CATALOG_TABLE_H

#include "base/memory.h"

struct table_page;

/* Empty when zeroed but for `entry_size`. An entry whose first eight bytes are zero is absent. */
struct table {
    size_t entry_size;
    VEC(struct table_page) pages;
};

/* NULL if the entry is absent. Pointers to entries last until that entry is removed. */
void *table_get(const struct table *table, uint64_t index);
void table_set(struct table *table, uint64_t index, const void *entry);
void table_remove(struct table *table, uint64_t index);
/* The first entry at or after `*index`, which it updates, or NULL. */
void *table_next(const struct table *table, uint64_t *index);
void table_free(struct table *table);

/* Visits the entries of [start, stop) in order. The body may remove entries. */
#define table_foreach(entry, index, table, start, stop)                                            \
    for (uint64_t(index) = (start);                                                                \
         ((entry) = table_next(table, &(index))) != NULL && (index) < (stop); (index)++)

#endif
