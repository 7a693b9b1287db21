#include "daemon/catalog/table.h"

#include <stdbool.h>

/* A level takes this many bits of an index. No node below the root is ever empty. */
enum {
    LEVEL_BITS = 6,
    PLACES = 1 << LEVEL_BITS,
};

static unsigned place_of(uint64_t index, unsigned shift)
{
    return (unsigned)(index >> shift) % PLACES;
}

static bool has(const struct table_node *node, unsigned place)
{
    return (node->present >> place & 1) != 0;
}

static size_t count_of(const struct table_node *node)
{
    return (size_t)__builtin_popcountll(node->present);
}

/* Where the item of a place lies, or would be inserted. */
static size_t position_of(const struct table_node *node, unsigned place)
{
    uint64_t before = (UINT64_C(1) << place) - 1;
    if ((node->present & before) == before)
        return place; /* the usual case, and counting bits may be a call */
    return (size_t)__builtin_popcountll(node->present & before);
}

static void *item_at(const struct table_node *node, unsigned place, size_t size)
{
    return (char *)node->items + position_of(node, place) * size;
}

static struct table_node *child_at(const struct table_node *node, unsigned place)
{
    return item_at(node, place, sizeof(struct table_node));
}

/* Adds a zeroed item unless the place has one. There is room for the next power of two. */
static void *require_item(struct table_node *node, unsigned place, size_t size)
{
    if (has(node, place))
        return item_at(node, place, size);
    size_t count = count_of(node);
    if ((count & (count - 1)) == 0)
        node->items = memory_resize(node->items, MAX(2 * count, 1) * size);
    size_t position = position_of(node, place);
    char *item = (char *)node->items + position * size;
    memmove(item + size, item, (count - position) * size);
    node->present |= UINT64_C(1) << place;
    return memset(item, 0, size);
}

static void remove_item(struct table_node *node, unsigned place, size_t size)
{
    size_t position = position_of(node, place);
    char *item = (char *)node->items + position * size;
    node->present &= ~(UINT64_C(1) << place);
    memmove(item, item + size, (count_of(node) - position) * size);
    if (node->present == 0) {
        free(node->items);
        node->items = NULL;
    }
}

static bool reaches(const struct table *table, uint64_t index)
{
    return index >> table->shift < PLACES;
}

void *table_get(const struct table *table, uint64_t index)
{
    if (!reaches(table, index))
        return NULL;
    const struct table_node *node = &table->root;
    for (unsigned shift = table->shift; has(node, place_of(index, shift)); shift -= LEVEL_BITS) {
        if (shift == 0)
            return item_at(node, place_of(index, 0), table->entry_size);
        node = child_at(node, place_of(index, shift));
    }
    return NULL;
}

void table_set(struct table *table, uint64_t index, const void *entry)
{
    for (; !reaches(table, index); table->shift += LEVEL_BITS)
        if (table->root.present != 0)
            table->root = (struct table_node){1, memory_copy(&table->root, sizeof table->root)};
    struct table_node *node = &table->root;
    for (unsigned shift = table->shift; shift > 0; shift -= LEVEL_BITS)
        node = require_item(node, place_of(index, shift), sizeof *node);
    memmove(require_item(node, place_of(index, 0), table->entry_size), entry, table->entry_size);
}

static void remove_below(struct table_node *node, unsigned shift, uint64_t index, size_t entry_size)
{
    unsigned place = place_of(index, shift);
    if (!has(node, place))
        return;
    if (shift == 0) {
        remove_item(node, place, entry_size);
        return;
    }
    struct table_node *child = child_at(node, place);
    remove_below(child, shift - LEVEL_BITS, index, entry_size);
    if (child->present == 0)
        remove_item(node, place, sizeof *child);
}

void table_remove(struct table *table, uint64_t index)
{
    if (reaches(table, index))
        remove_below(&table->root, table->shift, index, table->entry_size);
}

static void *next_below(const struct table_node *node, unsigned shift, uint64_t *index,
                        size_t entry_size)
{
    unsigned first = place_of(*index, shift);
    uint64_t start = ((*index >> shift) - first) << shift; /* the node's lowest index */
    for (uint64_t left = node->present >> first << first; left != 0; left &= left - 1) {
        unsigned place = (unsigned)__builtin_ctzll(left);
        if (place > first)
            *index = start + ((uint64_t)place << shift);
        if (shift == 0)
            return item_at(node, place, entry_size);
        void *entry = next_below(child_at(node, place), shift - LEVEL_BITS, index, entry_size);
        if (entry != NULL)
            return entry;
    }
    return NULL;
}

void *table_next(const struct table *table, uint64_t *index)
{
    if (!reaches(table, *index))
        return NULL;
    return next_below(&table->root, table->shift, index, table->entry_size);
}

static void free_below(struct table_node *node, unsigned shift)
{
    struct table_node *children = node->items;
    for (size_t left = shift > 0 ? count_of(node) : 0; left > 0; left--)
        free_below(&children[left - 1], shift - LEVEL_BITS);
    free(node->items);
}

void table_free(struct table *table)
{
    free_below(&table->root, table->shift);
    *table = (struct table){.entry_size = table->entry_size};
}
