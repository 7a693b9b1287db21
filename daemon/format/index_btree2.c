/* The version 2 B-tree, which indexes datasets with several unlimited axes in the newest format.
 *
 * Only its parent says how many records a node has. Where the two were not written together, the
 * place of the node's checksum still tells. */
#include "daemon/format/index_kinds.h"

#define NODE_HEAD_SIZE 6
#define NODE_OVERHEAD (NODE_HEAD_SIZE + CHECKSUM_SIZE)
#define DEPTH_LIMIT 8
#define NODE_SIZE_LIMIT (64 * KIB)

struct tree {
    struct index *index;
    uint64_t node_size, record_size;
    unsigned count_size;
    uint64_t pointer_size[DEPTH_LIMIT]; /* 0 in leaves */
    uint64_t capacity[DEPTH_LIMIT];
};

static bool measure(struct tree *tree, uint64_t depth)
{
    const struct index *index = tree->index;
    if (depth >= DEPTH_LIMIT || tree->node_size > NODE_SIZE_LIMIT ||
        tree->record_size <= 8 * (uint64_t)index->array->rank)
        return false;
    uint64_t below = 0; /* the most records under a child */
    for (unsigned level = 0; level <= depth; level++) {
        uint64_t pointer = level == 0 ? 0 : draft_address_size(index->draft) + tree->count_size;
        pointer += level > 1 ? bytes_to_hold(below) : 0;
        if (tree->node_size < NODE_OVERHEAD + pointer)
            return false;
        uint64_t capacity =
            (tree->node_size - NODE_OVERHEAD - pointer) / (tree->record_size + pointer);
        if (level == 0)
            tree->count_size = bytes_to_hold(capacity);
        tree->pointer_size[level] = pointer;
        tree->capacity[level] = capacity;
        below = (capacity + 1) * below + capacity;
    }
    return true;
}

static bool has_count(const struct tree *tree, const struct fields *node, unsigned level,
                      uint64_t count)
{
    return count <= tree->capacity[level] &&
           checksum_follows(node->bytes, NODE_HEAD_SIZE + count * tree->record_size +
                                             (count + 1) * tree->pointer_size[level]);
}

static void take_record(struct tree *tree, struct fields *node, bool salvaged)
{
    unsigned rank = tree->index->array->rank;
    struct fields entry = take_part(node, tree->record_size - 8 * (uint64_t)rank);
    struct found_tile tile = index_take_entry(tree->index, &entry);
    uint64_t position[RANK_LIMIT] = {0};
    for (unsigned axis = 0; axis < rank; axis++)
        position[axis] = take_number(node, 8);
    tile.salvaged = salvaged;
    if (entry.bad)
        tree->index->bad_nodes++;
    else
        index_add(tree->index, position, tile);
}

static void visit(struct tree *tree, uint64_t address, unsigned level, uint64_t count,
                  bool salvaged)
{
    struct fields node = index_load_node(tree->index, address, tree->node_size, false);
    bool found = take_signature(&node, level > 0 ? "BTIN" : "BTLF");
    take_skip(&node, 2);
    if (!found || !has_count(tree, &node, level, count)) {
        tree->index->bad_nodes++;
        salvaged = true;
        count = tree->capacity[level];
        while (found && !has_count(tree, &node, level, count))
            found = count-- > 0;
        if (!found)
            draft_note_damage(tree->index->draft, address, tree->node_size);
    }
    for (uint64_t i = 0; found && i < count; i++)
        take_record(tree, &node, salvaged);
    for (uint64_t i = 0; found && level > 0 && i <= count; i++) {
        struct fields pointer = take_part(&node, tree->pointer_size[level]);
        uint64_t child = take_address(&pointer);
        visit(tree, child, level - 1, take_number(&pointer, tree->count_size), salvaged);
    }
    fields_free(&node);
}

void btree2_read(struct index *index)
{
    const struct draft *draft = index->draft;
    struct fields header =
        index_load_node(index, index->array->address,
                        22 + draft_address_size(draft) + draft_length_size(draft), true);
    bool found = take_signature(&header, "BTHD");
    take_skip(&header, 2);
    struct tree tree = {.index = index, .node_size = take_number(&header, 4)};
    tree.record_size = take_number(&header, 2);
    uint64_t depth = take_number(&header, 2);
    take_skip(&header, 2);
    uint64_t root = take_address(&header);
    uint64_t count = take_number(&header, 2);
    uint64_t total = take_length(&header);
    fields_free(&header);
    if (!found || !measure(&tree, depth)) {
        index->bad_nodes++;
        return;
    }
    if (root != ADDRESS_NONE)
        visit(&tree, root, (unsigned)depth, count, false);
    if (index->bad_nodes == 0 &&
        total != index->tiles.count + index->cut_tiles + index->outside_tiles)
        index->bad_nodes++;
}
