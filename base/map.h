/* A map from byte strings to pointers, empty when zeroed. It copies its keys, and owns no value. */
#ifndef BASE_MAP_H
#define BASE_MAP_H

#include <stddef.h>

struct map {
    void *tree;
};

/* NULL if the key is absent. */
void *map_get(const struct map *map, const void *key, size_t size);
/* Adds a key that is absent. The value is not NULL. */
void map_add(struct map *map, const void *key, size_t size, void *value);
/* Removes a key that is present. */
void map_remove(struct map *map, const void *key, size_t size);
void map_clear(struct map *map);

#endif
