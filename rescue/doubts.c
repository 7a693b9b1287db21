#include "rescue/doubts.h"

#include "daemon/format/index.h"

struct claim {
    struct range space;
    struct node *node;
    bool is_data;
};

struct claims {
    struct claim *items;
    size_t count, capacity;
};

static void mark_certain(struct tree *tree, const struct first_look *first)
{
    VEC(struct node *) pending = {0};
    vec_push(&pending, tree->root);
    vec_foreach (node, &tree->nodes)
        if (ranges_contain(&first->reached, (*node)->address))
            vec_push(&pending, *node);
    while (pending.count > 0) {
        struct node *node = pending.items[--pending.count];
        if (node->standing == STANDING_CERTAIN)
            continue;
        node->standing = STANDING_CERTAIN;
        vec_foreach (link, &node->group.links)
            if (link->target != NULL && !node->group.damaged)
                vec_push(&pending, link->target);
    }
    vec_free(&pending);
}

/* The list of filters may have lain in the lost block, but then the index shows it. */
static bool can_spare_blocks(const struct index *index)
{
    const struct array *array = index->array;
    if (array->storage != STORAGE_TILED || array_is_filtered(array))
        return true;
    return index->odd_tiles == 0 && array->size == 0;
}

static enum array_state read_array(const struct tree *tree, const struct node *node,
                                   struct array *array)
{
    struct object header;
    draft_progress(tree->draft);
    object_read(tree->draft, node->address, &header);
    return array_read(header, array);
}

/* A node that some root leads to is not for a dataset that has lost its own. */
static void drop_owned_nodes(const struct tree *tree, struct survivors *survivors)
{
    struct ranges owned = {0};
    vec_foreach (node, &tree->nodes) {
        struct array array;
        if ((*node)->kind != NODE_DATASET)
            continue;
        if (read_array(tree, *node, &array) == ARRAY_READ && array.index == INDEX_BTREE1) {
            struct index index;
            index_read(tree->draft, &array, tree->superblock->node_capacity, &index);
            vec_foreach (part, &index.nodes)
                if (!index.false_root)
                    ranges_gather(&owned, *part);
            index_free(&index);
        }
        array_free(&array);
    }
    ranges_merge(&owned);
    vec_foreach (survivor, &survivors->all)
        if (survivor->kind == SURVIVOR_TILE_LEAF && ranges_contain(&owned, survivor->address))
            survivor->kind = SURVIVOR_TILE_NODE;
    vec_free(&owned);
}

/* Returns the size of contiguous data that has no place yet. */
static uint64_t add_claims(const struct tree *tree, const struct survivors *survivors,
                           struct node *node, struct claims *claims)
{
    struct array array;
    struct index index = {0};
    enum array_state state = read_array(tree, node, &array);
    if (state == ARRAY_READ) {
        index_salvage(tree->draft, &array, tree->superblock->node_capacity, survivors, &index);
        struct ranges data = index_data_space(&index);
        vec_foreach (part, &data)
            vec_push(claims, (struct claim){*part, node, true});
        vec_free(&data);
    }
    if (node->lost_blocks && (state != ARRAY_READ || !can_spare_blocks(&index)))
        node->kind = NODE_LOST;
    else if (state != ARRAY_READ && node->standing != STANDING_CERTAIN && node->links == 0)
        node->standing = STANDING_STALE; /* nothing shows that it ever was a header */
    if (index.false_root && node->standing != STANDING_CERTAIN)
        node->standing = STANDING_STALE;
    bool unplaced =
        state == ARRAY_READ && array.storage == STORAGE_CONTIGUOUS && array.address == ADDRESS_NONE;
    uint64_t size = unplaced ? array.size : 0;
    index_free(&index);
    array_free(&array);
    return size;
}

/* Returns the space of the datasets that hold a file. After the start of a file that none of them
 * holds, any structure may be one of its own: `*stray` is lowered to that. */
static struct ranges find_stored_files(const struct survivors *survivors,
                                       const struct claims *claims, uint64_t *stray)
{
    struct ranges starts = {0}, space = {0};
    vec_foreach (survivor, &survivors->all)
        if (survivor->kind == SURVIVOR_FILE)
            ranges_add(&starts, (struct range){survivor->address, survivor->address + 1});
    for (size_t first = 0, stop = 0; first < claims->count; first = stop) {
        bool holds = false;
        for (; stop < claims->count && claims->items[stop].node == claims->items[first].node;
             stop++)
            holds |=
                claims->items[stop].is_data && ranges_touch(&starts, claims->items[stop].space);
        for (size_t i = first; i < stop && holds; i++)
            if (claims->items[i].is_data)
                ranges_gather(&space, claims->items[i].space);
    }
    ranges_merge(&space);
    ranges_remove_all(&starts, &space);
    if (starts.count > 0)
        *stray = starts.items[0].start;
    vec_free(&starts);
    return space;
}

/* Returns whether any node was found stale for claiming what a certain one has. */
static bool reject_stale(const struct claims *claims, const struct ranges *stored_files)
{
    struct ranges certain = {0};
    vec_foreach (claim, claims)
        if (claim->node->standing == STANDING_CERTAIN)
            ranges_gather(&certain, claim->space);
    ranges_merge(&certain);
    vec_foreach (claim, claims)
        if (claim->node->standing != STANDING_CERTAIN && !claim->is_data &&
            ranges_touch(stored_files, claim->space))
            claim->node->standing = STANDING_STALE;
    bool any = false;
    vec_foreach (claim, claims) {
        if (claim->node->standing == STANDING_PLAUSIBLE && ranges_touch(&certain, claim->space)) {
            claim->node->standing = STANDING_STALE;
            any = true;
        }
    }
    vec_free(&certain);
    return any;
}

static int compare_claims(const void *left, const void *right)
{
    const struct claim *a = left, *b = right;
    return (a->space.start > b->space.start) - (a->space.start < b->space.start);
}

/* `later` starts within `earlier`. A header in another's data either took its place, which a link
 * to it shows, or is part of that data. */
static void settle(const struct claim *earlier, const struct claim *later)
{
    struct node *first = earlier->node, *second = later->node;
    if (!later->is_data && second->links > 0) {
        first->standing = STANDING_STALE;
        return;
    }
    if (first->standing != STANDING_STALE && first->kind == NODE_DATASET)
        first->standing = STANDING_DISPUTED;
    if (!later->is_data)
        second->standing = STANDING_STALE;
    else if (first->standing != STANDING_STALE)
        second->standing = STANDING_DISPUTED;
}

/* Returns whether there are any. */
static bool find_disputes(struct claims *claims)
{
    if (claims->count > 0)
        qsort(claims->items, claims->count, sizeof *claims->items, compare_claims);
    bool any = false;
    const struct claim *furthest = NULL;
    vec_foreach (claim, claims) {
        if (claim->node->standing == STANDING_CERTAIN || claim->node->standing == STANDING_STALE)
            continue;
        if (furthest != NULL && claim->space.start < furthest->space.stop) {
            settle(furthest, claim);
            any = true;
        }
        if (furthest == NULL || furthest->node->standing == STANDING_STALE ||
            claim->space.stop > furthest->space.stop)
            furthest = claim;
    }
    return any;
}

/* Whether a link that is not certain leads into something else, or to an object that has enough. */
static bool has_false_links(const struct tree *tree)
{
    vec_foreach (each, &tree->nodes) {
        const struct node *node = *each;
        if (node->standing == STANDING_STALE)
            continue;
        vec_foreach (link, &node->group.links) {
            const struct node *target = link->target;
            if (target != NULL && node->standing != STANDING_CERTAIN &&
                (target->kind == NODE_DAMAGED || target->links > target->allowed_links))
                return true;
        }
    }
    return false;
}

uint64_t doubts_weigh(struct tree *tree, struct survivors *survivors,
                      const struct first_look *first, bool wary)
{
    mark_certain(tree, first);
    drop_owned_nodes(tree, survivors);
    struct claims claims = {0};
    uint64_t unplaced = 0, stray = ADDRESS_NONE;
    vec_foreach (each, &tree->nodes) {
        struct node *node = *each;
        if (node->kind >= NODE_GROUP && !node->headless)
            vec_push(&claims, (struct claim){{node->address, node->address + 1}, node, false});
        uint64_t size = node->kind == NODE_DATASET ? add_claims(tree, survivors, node, &claims) : 0;
        unplaced = MAX(unplaced, size);
    }
    struct ranges stored_files = find_stored_files(survivors, &claims, &stray);
    wary |= reject_stale(&claims, &stored_files);
    wary |= find_disputes(&claims);
    wary |= has_false_links(tree);

    vec_foreach (claim, &claims) {
        struct node *node = claim->node;
        if (node->standing == STANDING_PLAUSIBLE && node->kind == NODE_DATASET &&
            node->links == 0 && (wary || node->address > stray))
            node->standing = STANDING_DISPUTED;
        if (node->standing != STANDING_STALE)
            tree->floor = MAX(tree->floor, claim->space.stop);
    }

    vec_foreach (survivor, &survivors->blocks)
        if (survivor->address > stray)
            ranges_add(&stored_files, (struct range){survivor->address, survivor->address + 1});
    survivors_arrange(survivors, 0, &stored_files);
    vec_free(&stored_files);
    vec_free(&claims);
    return unplaced;
}
