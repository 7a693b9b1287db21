/* A sparse array of small entries. Memory follows the entries in use, not the highest index, and no
 * order of changes is slower than another. */
#ifndef CATALOG_TABLE_H
#define CATALOG_TABLE_H

#include "base/memory.h"

/* A node of a radix tree. It has 64 places, and stores only those that are in use. */
struct table_node {
    uint64_t present; /* a bit for each place */
    void *items;      /* entries at the lowest level, and nodes above it */
};

/* Empty when zeroed but for `entry_size`. */
struct table {
    size_t entry_size;
    unsigned shift; /* how many bits of an index are left to the levels below the root */
    struct table_node root;
};

/* NULL if the entry is absent. Pointers to entries last until any entry is added or removed. */
void *table_get(const struct table *table, uint64_t index);
/* `entry` may point into the table only if the index is present. */
void table_set(struct table *table, uint64_t index, const void *entry);
void table_remove(struct table *table, uint64_t index);
/* The first entry at or after `*index`, which it updates, or NULL. */
void *table_next(const struct table *table, uint64_t *index);
void table_free(struct table *table);

/* Visits the entries of [start, stop) in order. The body may remove entries. */
#define table_foreach(entry, index, table, start, stop)                                            \
    for (uint64_t(index) = (start);                                                                \
         (index) < (stop) && ((entry) = table_next(table, &(index))) != NULL && (index) < (stop);  \
         (index)++)

#endif
