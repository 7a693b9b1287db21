#include "rescue/tree.h"

#include "base/text.h"
#include "daemon/format/group_write.h"

#include <assert.h>

/* libhdf5 gives the header of a dataset at least this much room, and that of a group less. */
#define USUAL_DATASET_HEADER 256

struct reading {
    struct tree *tree;
    const struct survivors *survivors;
    const struct first_look *first;
    struct map records;
};

static struct node *add_node(struct tree *tree, struct node node)
{
    struct node *added = memory_copy(&node, sizeof node);
    vec_push(&tree->nodes, added);
    return added;
}

static enum node_kind kind_of(struct draft *draft, const struct object *object, bool whole)
{
    if (!whole && object->lost.count == 0) {
        bool cut = object->cut && object->blocks.count == 0;
        return cut || object_is_absent(draft, object->address) ? NODE_LOST : NODE_DAMAGED;
    }
    if (object_find(object, MESSAGE_LAYOUT) != NULL)
        return NODE_DATASET;
    if (object_is_group(object))
        return NODE_GROUP;
    return whole ? NODE_OTHER : NODE_LOST;
}

static void read_list(struct reading *reading, struct node *node, const struct object *header)
{
    struct group *group = &node->group;
    group_read(reading->tree->draft, header, reading->survivors, &reading->records, group);
    bool sound = ranges_contain(&reading->first->sound_groups, node->address);
    bool refused = !sound && ranges_contain(&reading->first->reached, node->address);
    node->opaque = sound && group->in_heap && group->damaged;
    reading->tree->has_opaque |= node->opaque;
    group->damaged = !node->opaque && (group->damaged || refused);
    group->damaged |= node->lost_blocks && !group->in_heap && group->names.bytes == NULL;
    /* libhdf5 needs more of a fractal heap than the blocks that were checked. */
    node->changed = group->damaged || (group->in_heap && !sound && reading->first->distrust);
}

/* Unless a link `leads` there, gives NULL for what is neither a dataset nor a group. */
static struct node *load(struct reading *reading, uint64_t address, bool leads)
{
    struct tree *tree = reading->tree;
    struct node *node = map_get(&tree->by_address, &address, sizeof address);
    if (node != NULL)
        return node;
    size_t damage;
    draft_damage(tree->draft, &damage);
    draft_progress(tree->draft);
    struct object header;
    bool whole = object_read(tree->draft, address, &header);
    enum node_kind kind = kind_of(tree->draft, &header, whole);
    if (whole || header.lost.count > 0)
        vec_foreach (block, &header.space)
            ranges_gather(&tree->space, *block);
    if (!leads && kind != NODE_GROUP && kind != NODE_DATASET) {
        draft_limit_damage(tree->draft, damage);
        object_clear(&header);
        return NULL;
    }
    node = add_node(tree, (struct node){.address = address, .kind = kind, .allowed_links = 1});
    map_add(&tree->by_address, &address, sizeof address, node);
    if (kind >= NODE_GROUP) {
        node->allowed_links = object_link_count(&header);
        node->has_attributes = object_find(&header, MESSAGE_ATTRIBUTE) != NULL;
        node->lost_blocks = !whole;
    }
    if (kind == NODE_GROUP)
        read_list(reading, node, &header);
    object_clear(&header);
    return node;
}

/* The entry of a symbol table has a copy of all that a group's header says about its list. */
static void replace_header(struct tree *tree, struct node *node, struct symbol_table cached)
{
    if (node->kind >= NODE_GROUP || cached.tree == 0)
        return;
    group_read_table(tree->draft, cached, &node->group);
    if (node->group.names.bad && node->group.links.count == 0) {
        group_free(&node->group);
        node->group = (struct group){0};
        return;
    }
    node->kind = NODE_GROUP;
    node->headless = node->changed = true;
}

/* A symbol table says which of its members are groups. Otherwise the room of a header may tell. At
 * a cut, many headers are lost, and some will be those of groups. */
static enum lost_kind infer_kind(const struct reading *reading, const struct link *link)
{
    if (link->name_offset != 0)
        return link->cached.tree != 0 ? LOST_GROUP : LOST_NO_GROUP;
    struct range room = {link->address + 1, link->address + USUAL_DATASET_HEADER};
    bool cut = !draft_holds(reading->tree->draft, link->address, USUAL_DATASET_HEADER);
    return cut || survivors_touch(reading->survivors, room) ? LOST_GROUP : LOST_ANYTHING;
}

static void follow(struct reading *reading, struct links *links)
{
    vec_foreach (link, links) {
        if (link->type != LINK_HARD || link->target != NULL)
            continue;
        struct node *target = link->target = load(reading, link->address, true);
        assert(target != NULL);
        target->links++;
        target->lost_kind = infer_kind(reading, link);
        replace_header(reading->tree, target, link->cached);
    }
}

/* A group may get its list after its turn, so this goes round until no link is new. */
static void follow_all(struct reading *reading)
{
    const struct tree *tree = reading->tree;
    for (bool again = true; again;) {
        again = false;
        for (size_t i = 0; i < tree->nodes.count; i++) {
            struct links *links = &tree->nodes.items[i]->group.links;
            vec_foreach (link, links)
                again |= link->type == LINK_HARD && link->target == NULL;
            follow(reading, links);
        }
    }
}

/* The heap also holds the path of each soft link. */
static bool has_each_name_once(struct links *links, uint64_t count)
{
    links_sort(links);
    uint64_t texts = links->count;
    for (size_t i = 0; i < links->count; i++) {
        if (i > 0 && strcmp(links->items[i - 1].name, links->items[i].name) == 0)
            return false;
        texts += links->items[i].type == LINK_SOFT;
    }
    return texts == count;
}

/* A symbol node does not name its group. Those that no group has are given to this one only if
 * that uses every name in its heap just once. */
static void claim_nodes(struct tree *tree, struct group *group, const struct survivor_list *strays)
{
    struct links links = {0};
    struct ranges space = {0};
    vec_foreach (stray, strays) {
        if (links.count > group->name_count)
            break;
        size_t first = links.count;
        if (ranges_contain(&tree->space, stray->address) ||
            !group_read_node(tree->draft, group, stray->address, &links, &space))
            continue;
        bool named = true;
        for (size_t i = first; i < links.count; i++)
            named &= links.items[i].name != NULL;
        if (!named)
            ranges_remove(&space, (struct range){stray->address, UINT64_MAX});
        while (!named && links.count > first)
            link_free(&links.items[--links.count]);
    }
    size_t found = links.count;
    vec_foreach (link, &group->links)
        if (link->name != NULL)
            vec_push(&links, (struct link){.name = memory_string(link->name),
                                           .type = link->type,
                                           .target = group});
    if (found > 0 && has_each_name_once(&links, group->name_count)) {
        ranges_add_all(&tree->space, &space);
        vec_foreach (link, &links) {
            if (link->target == NULL) {
                vec_push(&group->links, *link);
                *link = (struct link){0};
            }
        }
    }
    links_free(&links);
    vec_free(&space);
}

/* The members of nodes that no group claims have lost their names, but are no less linked. */
static void read_stray_nodes(struct reading *reading)
{
    struct tree *tree = reading->tree;
    vec_foreach (node, &tree->nodes)
        vec_foreach (part, &(*node)->group.space)
            ranges_gather(&tree->space, *part);
    ranges_merge(&tree->space);
    struct survivor_list strays = {0};
    vec_foreach (survivor, &reading->survivors->all)
        if (survivor->kind == SURVIVOR_SYMBOL_NODE &&
            !ranges_contain(&tree->space, survivor->address))
            vec_push(&strays, *survivor);
    vec_foreach (node, &tree->nodes)
        if ((*node)->group.lost_nodes && !(*node)->group.names.bad)
            claim_nodes(tree, &(*node)->group, &strays);

    struct links nameless = {0};
    vec_foreach (stray, &strays)
        if (!ranges_contain(&tree->space, stray->address))
            group_read_node(tree->draft, &(struct group){.names.bad = true}, stray->address,
                            &nameless, &tree->space);
    follow(reading, &nameless);
    links_free(&nameless);
    vec_free(&strays);
}

static void find_root(struct reading *reading)
{
    struct tree *tree = reading->tree;
    const struct superblock *superblock = tree->superblock;
    struct node *root = load(reading, superblock->root, true);
    replace_header(tree, root, (struct symbol_table){superblock->root_tree, superblock->root_heap});
    bool unnamed = superblock->root == 0 || superblock->root == ADDRESS_NONE;
    vec_foreach (survivor, &reading->survivors->all) {
        if (root->kind == NODE_GROUP || !unnamed || survivor->address >= ROOT_REACH)
            break;
        struct node *near = load(reading, survivor->address, false);
        root = near != NULL ? near : root;
    }
    tree->root_is_new = root->kind != NODE_GROUP;
    if (tree->root_is_new)
        root = add_node(tree, (struct node){.kind = NODE_GROUP, .headless = true, .changed = true});
    tree->root = root;
}

struct tree *tree_read(struct draft *draft, struct superblock *superblock,
                       const struct survivors *survivors, const struct first_look *first)
{
    struct tree *tree = memory_zeroed(sizeof *tree);
    *tree = (struct tree){.draft = draft, .superblock = superblock, .floor = superblock->end};
    struct reading reading = {tree, survivors, first, group_read_name_records(draft, survivors)};
    ranges_gather(&tree->space, (struct range){0, superblock->size});
    find_root(&reading);
    vec_foreach (survivor, &survivors->all)
        if (survivor->kind == SURVIVOR_HEADER)
            load(&reading, survivor->address, false);
    follow_all(&reading);
    read_stray_nodes(&reading);
    follow_all(&reading);
    vec_foreach (node, &tree->nodes) {
        vec_foreach (part, &(*node)->group.space)
            ranges_gather(&tree->space, *part);
        vec_free(&(*node)->group.space);
        fields_free(&(*node)->group.names);
    }
    ranges_merge(&tree->space);
    map_clear(&reading.records);
    return tree;
}

void tree_free(struct tree *tree)
{
    vec_foreach (node, &tree->nodes) {
        group_free(&(*node)->group);
        free((*node)->path);
        free(*node);
    }
    vec_free(&tree->nodes);
    vec_free(&tree->space);
    map_clear(&tree->by_address);
    free(tree);
}

static const struct link *find_link(const struct node *group, const char *name, size_t size)
{
    vec_foreach (link, &group->group.links)
        if (strncmp(link->name, name, size) == 0 && link->name[size] == '\0')
            return link;
    return NULL;
}

struct node *tree_find(const struct tree *tree, const char *path)
{
    draft_progress(tree->draft);
    struct node *node = tree->root;
    while (node != NULL && *path++ == '/') {
        size_t size = strcspn(path, "/");
        const struct link *link = find_link(node, path, size);
        node = link != NULL ? link->target : NULL;
        path += size;
    }
    return node;
}

struct node *tree_add_dataset(struct tree *tree, uint64_t address)
{
    return add_node(tree, (struct node){.address = address, .kind = NODE_DATASET});
}

struct node *tree_make_parent(struct tree *tree, const char *path)
{
    struct node *group = tree->root;
    for (const char *name = path + 1; group != NULL && group->kind == NODE_GROUP;) {
        size_t size = strcspn(name, "/");
        const struct link *link = find_link(group, name, size);
        if (link == NULL && group->opaque)
            break;
        if (name[size] == '\0')
            return link == NULL ? group : NULL;
        struct node *next = link != NULL ? link->target : NULL;
        if (link == NULL) {
            next = add_node(tree,
                            (struct node){.kind = NODE_GROUP, .headless = true, .changed = true});
            next->path = text_format("%.*s", (int)(name + size - path), path);
            tree_link(group, next->path + (name - path), next);
        }
        group = next;
        name += size + 1;
    }
    return NULL;
}

void tree_link(struct node *group, const char *name, struct node *target)
{
    vec_push(&group->group.links,
             (struct link){.name = memory_string(name), .type = LINK_HARD, .target = target});
    group->changed = true;
}

static void mend_header(struct draft *draft, struct node *node)
{
    if (node->headless) {
        node->address = group_create(draft, MAX(node->links, 1));
    } else if (node->lost_blocks) {
        struct object header;
        object_read(draft, node->address, &header);
        vec_foreach (lost, &header.lost)
            object_remove(draft, &header, &header.messages.items[*lost]);
        object_clear(&header);
    }
    node->headless = node->lost_blocks = false;
}

static void write_list(struct tree *tree, struct node *node)
{
    struct links *links = &node->group.links;
    vec_foreach (link, links) {
        const struct node *target = link->target;
        node->changed |= target != NULL && link->address != target->address;
        link->address = target != NULL ? target->address : 0;
    }
    if (!node->changed || node->opaque)
        return;
    draft_progress(tree->draft);
    draft_extend(tree->draft, tree->floor);
    links_sort(links);
    group_write(tree->draft, tree->superblock, node->address, links);
}

void tree_write(struct tree *tree)
{
    vec_foreach (node, &tree->nodes) {
        if ((*node)->path != NULL && (*node)->headless)
            draft_extend(tree->draft, tree->floor);
        if ((*node)->path != NULL)
            mend_header(tree->draft, *node);
    }
    vec_foreach (node, &tree->nodes)
        if ((*node)->path != NULL && (*node)->kind == NODE_GROUP)
            write_list(tree, *node);
    if (tree->root->changed || tree->superblock->root != tree->root->address)
        superblock_set_root(tree->draft, tree->superblock, tree->root->address);
    vec_foreach (node, &tree->nodes)
        (*node)->changed = false;
}
