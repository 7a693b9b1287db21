#include "base/map.h"

#include "base/memory.h"

#include <assert.h>
#include <search.h>

struct pair {
    const void *key; /* in a stored pair, the bytes that follow it */
    size_t size;
    void *value;
};

static int compare(const void *a, const void *b)
{
    const struct pair *first = a;
    const struct pair *second = b;
    if (first->size != second->size)
        return first->size < second->size ? -1 : 1;
    return memcmp(first->key, second->key, first->size);
}

static struct pair *find(const struct map *map, const void *key, size_t size)
{
    struct pair **node = tfind(&(struct pair){key, size, NULL}, &map->tree, compare);
    return node != NULL ? *node : NULL;
}

static void erase(struct map *map, struct pair *pair)
{
    tdelete(pair, &map->tree, compare);
    free(pair);
}

void *map_get(const struct map *map, const void *key, size_t size)
{
    const struct pair *pair = find(map, key, size);
    return pair != NULL ? pair->value : NULL;
}

void map_add(struct map *map, const void *key, size_t size, void *value)
{
    assert(value != NULL);
    struct pair *pair = memory_resize(NULL, sizeof *pair + size);
    *pair = (struct pair){memcpy(pair + 1, key, size), size, value};
    struct pair **node = tsearch(pair, &map->tree, compare);
    if (node == NULL)
        memory_exhausted();
    assert(*node == pair);
}

void map_remove(struct map *map, const void *key, size_t size)
{
    struct pair *pair = find(map, key, size);
    assert(pair != NULL);
    erase(map, pair);
}

void map_clear(struct map *map)
{
    /* POSIX has every node begin with a pointer to its pair. */
    while (map->tree != NULL)
        erase(map, *(struct pair **)map->tree);
}
