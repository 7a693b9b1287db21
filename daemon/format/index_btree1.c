/* The version 1 B-tree, the chunk index of HDF5's default format.
 *
 * A node has keys around its children: child i holds the tiles from key i up to key i + 1. libhdf5
 * writes nodes in the order of their addresses, so after a kill a parent may be newer or older than
 * its children. Tiles that the keys no longer lead to are still listed in a leaf, which hangs on
 * its old parent or on a sibling. */
#include "daemon/format/index_kinds.h"

#define NODE_TYPE_CHUNKS 1
#define ANY_LEVEL (-1)
#define LEVEL_LIMIT 32
#define SIGNATURE_SIZE 4

/* The offsets of a tile's first element, and one more for the byte within it. */
struct key {
    uint64_t offsets[RANK_LIMIT + 1];
};

struct bounds {
    struct key low, high;
};

struct sibling {
    uint64_t address;
    int level;
};

struct walk {
    struct index *index;
    struct {
        uint64_t address, right;
    } last[LEVEL_LIMIT]; /* the node visited last at each level */
    VEC(struct sibling) siblings;
};

static uint64_t key_size(const struct index *index)
{
    return 8 + 8 * ((uint64_t)index->array->rank + 1);
}

static uint64_t node_size(const struct index *index)
{
    uint64_t address_size = draft_address_size(index->draft);
    return 8 + 2 * address_size + index->node_capacity * (key_size(index) + address_size) +
           key_size(index);
}

static bool precedes(const struct key *a, const struct key *b)
{
    for (size_t axis = 0; axis < COUNT_OF(a->offsets); axis++)
        if (a->offsets[axis] != b->offsets[axis])
            return a->offsets[axis] < b->offsets[axis];
    return false;
}

static struct key take_key(const struct index *index, struct fields *node, struct found_tile *tile)
{
    struct key key = {0};
    tile->size = (uint32_t)take_number(node, 4);
    tile->mask = (uint16_t)take_number(node, 4);
    for (unsigned axis = 0; axis <= index->array->rank; axis++)
        key.offsets[axis] = take_number(node, 8);
    return key;
}

/* False if the key is not that of a tile. */
static bool add_tile(struct index *index, const struct key *key, struct found_tile tile)
{
    const struct array *array = index->array;
    uint64_t position[RANK_LIMIT] = {0};
    for (unsigned axis = 0; axis < array->rank; axis++) {
        if (key->offsets[axis] % array->tile[axis] != 0)
            return false;
        position[axis] = key->offsets[axis] / array->tile[axis];
    }
    if (key->offsets[array->rank] != 0)
        return false;
    index_add(index, position, tile);
    return true;
}

static void visit(struct walk *walk, uint64_t address, int level, const struct bounds *bounds);

/* Returns whether the entries are in order and within the bounds. */
static bool visit_children(struct walk *walk, struct fields *node, uint64_t address, uint64_t count,
                           int level, const struct bounds *bounds)
{
    bool sound = true;
    struct found_tile next = {0};
    struct key high = take_key(walk->index, node, &next);
    for (uint64_t i = 0; i < count; i++) {
        struct found_tile tile = next;
        struct key low = high;
        tile.address = take_address(node);
        if (tile.address == 0)
            draft_note_damage(walk->index->draft, address + node->at - 1, 1);
        high = take_key(walk->index, node, &next);
        struct bounds within = {precedes(&low, &bounds->low) ? bounds->low : low,
                                precedes(&high, &bounds->high) ? high : bounds->high};
        if (level > 0) {
            sound &= precedes(&low, &high);
            visit(walk, tile.address, level - 1, &within);
        } else {
            tile.salvaged = precedes(&low, &within.low) || !precedes(&low, &within.high);
            sound &= add_tile(walk->index, &low, tile) && !tile.salvaged;
            walk->index->odd_tiles += !array_is_filtered(walk->index->array) &&
                                      tile.size != walk->index->array->tile_size;
        }
    }
    return sound;
}

/* Returns whether the node and the one before it name each other. */
static bool note_siblings(struct walk *walk, struct fields *node, uint64_t address, int level)
{
    uint64_t left = take_address(node), right = take_address(node);
    bool linked = walk->last[level].address == 0
                      ? left == ADDRESS_NONE
                      : left == walk->last[level].address && walk->last[level].right == address;
    if (address == walk->index->array->address)
        walk->index->false_root = left != ADDRESS_NONE || right != ADDRESS_NONE;
    walk->last[level].address = address;
    walk->last[level].right = right;
    vec_push(&walk->siblings, (struct sibling){left, level});
    vec_push(&walk->siblings, (struct sibling){right, level});
    return linked;
}

static void visit(struct walk *walk, uint64_t address, int level, const struct bounds *bounds)
{
    struct index *index = walk->index;
    struct fields node = index_load_node(index, address, node_size(index), false);
    bool sound = take_signature(&node, "TREE") && take_byte(&node) == NODE_TYPE_CHUNKS;
    int found_level = (int)take_byte(&node);
    uint64_t count = take_number(&node, 2);
    sound = sound && found_level < LEVEL_LIMIT && (level == ANY_LEVEL || level == found_level) &&
            count <= index->node_capacity;
    if (sound) {
        sound = note_siblings(walk, &node, address, found_level);
        sound &= visit_children(walk, &node, address, count, found_level, bounds);
    } else {
        draft_note_damage(index->draft, address, SIGNATURE_SIZE);
    }
    index->bad_nodes += !sound;
    fields_free(&node);
}

/* Whether the tiles in a leaf could be this dataset's. */
static bool suits_dataset(struct index *index, uint64_t address)
{
    draft_progress(index->draft);
    struct fields node = fields_load(index->draft, address, node_size(index));
    take_skip(&node, 6);
    uint64_t count = take_number(&node, 2);
    take_skip(&node, 2 * (uint64_t)draft_address_size(index->draft));
    for (; count > 0 && !node.bad; count--) {
        struct found_tile tile;
        take_key(index, &node, &tile);
        take_address(&node);
        node.bad |= !array_is_filtered(index->array) && tile.size != index->array->tile_size;
    }
    fields_free(&node);
    return !node.bad;
}

static void visit_siblings(struct walk *walk)
{
    const struct bounds nothing = {0};
    for (size_t i = 0; i < walk->siblings.count; i++) {
        struct sibling sibling = walk->siblings.items[i];
        if (sibling.address != ADDRESS_NONE &&
            !ranges_contain(&walk->index->nodes, sibling.address))
            visit(walk, sibling.address, sibling.level, &nothing);
    }
    vec_free(&walk->siblings);
}

/* No node names its dataset, and a deleted one may have had the same root. So this is a guess. */
void btree1_read_strays(struct index *index, const struct ranges *taken)
{
    struct walk walk = {.index = index};
    vec_foreach (survivor, &index->survivors->all)
        if (survivor->kind == SURVIVOR_TILE_LEAF && !ranges_contain(taken, survivor->address) &&
            suits_dataset(index, survivor->address))
            vec_push(&walk.siblings, (struct sibling){survivor->address, 0});
    visit_siblings(&walk);
}

void btree1_read(struct index *index)
{
    struct walk walk = {.index = index};
    struct bounds everything = {0};
    memset(&everything.high, 0xff, sizeof everything.high);
    visit(&walk, index->array->address, ANY_LEVEL, &everything);
    visit_siblings(&walk);
}

/* When the last node of a level splits, it keeps nine tenths of its children. */
static uint64_t count_nodes(const struct index *index, uint64_t children)
{
    if (children <= index->node_capacity)
        return 1;
    uint64_t kept = MAX(index->node_capacity * 9 / 10, 2);
    uint64_t nodes = 1 + divide_up(children - index->node_capacity, kept);
    return nodes + count_nodes(index, nodes);
}

uint64_t btree1_growth(const struct index *index, uint64_t number)
{
    uint64_t before = number > 0 ? count_nodes(index, number - 1) : 0;
    return (count_nodes(index, number) - before) * node_size(index);
}

/* The key before tile `i`. That after the last tile lies one element into it. */
static void put_key(struct buffer *node, const struct index *index, uint64_t i)
{
    const struct array *array = index->array;
    bool past = i >= index->tiles.count;
    const struct found_tile *tile = &index->tiles.items[past ? index->tiles.count - 1 : i];
    uint64_t position[RANK_LIMIT] = {0};
    array_tile_position(array, tile->number, position);
    put_number(node, past ? 0 : tile->size, 4);
    put_number(node, past ? 0 : tile->mask, 4);
    for (unsigned axis = 0; axis < array->rank; axis++)
        put_number(node, position[axis] * array->tile[axis], 8);
    put_number(node, past ? array->element_size : 0, 8);
}

/* A row of nodes, which lie one after another. */
struct level {
    unsigned number;
    uint64_t span;     /* the tiles under each child */
    uint64_t children; /* the address of the level below */
    uint64_t address, count;
};

static void write_node(const struct index *index, const struct level *level, uint64_t number)
{
    unsigned address_size = draft_address_size(index->draft);
    uint64_t size = node_size(index), address = level->address + number * size;
    uint64_t first = number * index->node_capacity;
    uint64_t stop = MIN(first + index->node_capacity, divide_up(index->tiles.count, level->span));
    struct buffer node = {0};
    buffer_add(&node, (uint8_t[]){'T', 'R', 'E', 'E', NODE_TYPE_CHUNKS, (uint8_t)level->number}, 6);
    put_number(&node, stop - first, 2);
    put_number(&node, number > 0 ? address - size : ADDRESS_NONE, address_size);
    put_number(&node, number + 1 < level->count ? address + size : ADDRESS_NONE, address_size);
    for (uint64_t i = first; i < stop; i++) {
        put_key(&node, index, i * level->span);
        put_number(&node,
                   level->number == 0 ? index->tiles.items[i].address : level->children + i * size,
                   address_size);
    }
    put_key(&node, index, stop * level->span);
    put_zeros(&node, size - node.count);
    draft_write(index->draft, address, node.items, node.count);
    vec_free(&node);
}

uint64_t btree1_write(const struct index *index)
{
    if (index->tiles.count == 0)
        return ADDRESS_NONE;
    for (struct level level = {.span = 1};; level.number++) {
        level.address = draft_end(index->draft);
        level.count = divide_up(index->tiles.count, level.span * index->node_capacity);
        for (uint64_t number = 0; number < level.count; number++)
            write_node(index, &level, number);
        if (level.count == 1)
            return level.address;
        level.children = level.address;
        level.span *= index->node_capacity;
    }
}
