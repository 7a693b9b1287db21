#include "rescue/relink.h"

#include "base/text.h"
#include "rescue/report.h"

#include <inttypes.h>

#define LOST_AND_FOUND "/lost+found"

struct relinking {
    struct tree *tree;
    const struct rescue_options *options;
    json_t *report;
    struct advice *advice;
    bool lost_members;   /* of some group, so that objects without a name are to be expected */
    bool lost_something; /* that may have been a group */
    uint64_t withheld;   /* disputed datasets */
};

static bool is_gone(const struct relinking *relinking, const struct node *node)
{
    return node->kind == NODE_LOST || (node->kind == NODE_DAMAGED && relinking->options->like);
}

static bool is_usable(const struct relinking *relinking, const struct node *node)
{
    return node->standing != STANDING_STALE &&
           (node->standing != STANDING_DISPUTED || relinking->options->guess);
}

/* A link that is not certain may be an old one, to a place that another object has taken. */
static bool keeps(const struct relinking *relinking, const struct node *group,
                  const struct link *link)
{
    const struct node *target = link->target;
    if (link->name == NULL || target == NULL)
        return link->name != NULL;
    if (is_gone(relinking, target) || !is_usable(relinking, target))
        return false;
    return (group->standing == STANDING_CERTAIN && target->standing == STANDING_CERTAIN) ||
           (target->kind != NODE_DAMAGED && target->links <= target->allowed_links &&
            target->standing != STANDING_CERTAIN);
}

static char *join(const struct node *group, const char *name)
{
    return text_format("%s/%s", strcmp(group->path, "/") == 0 ? "" : group->path, name);
}

static void note_loss(struct relinking *relinking, const struct node *node)
{
    relinking->lost_members |= node->lost_kind == LOST_GROUP;
    relinking->lost_something |= node->lost_kind == LOST_ANYTHING;
}

static void report_gone(struct relinking *relinking, const struct node *group,
                        const struct link *link)
{
    const struct node *target = link->target;
    char *path = join(group, link->name);
    report_add(relinking->report, "problems",
               "%s is lost: its name is listed, but its header never reached the disk, or is gone.",
               path);
    report_add(relinking->report, "fixes", "Remove the name %s.", path);
    note_loss(relinking, target);
    relinking->advice->lacks_headers = true;
    free(path);
}

static void prune(struct relinking *relinking, struct node *group)
{
    struct links *links = &group->group.links;
    links_sort(links);
    size_t kept = 0;
    vec_foreach (link, links) {
        bool repeats =
            kept > 0 && link->name != NULL && strcmp(links->items[kept - 1].name, link->name) == 0;
        if (!repeats && keeps(relinking, group, link)) {
            links->items[kept++] = *link;
            continue;
        }
        if (link->name != NULL && link->target != NULL && is_gone(relinking, link->target))
            report_gone(relinking, group, link);
        group->changed = true;
        link_free(link);
    }
    links->count = kept;
}

static void report_node(struct relinking *relinking, const struct node *node)
{
    json_t *report = relinking->report;
    if (node->headless && node == relinking->tree->root && relinking->tree->root_is_new) {
        report_add(report, "problems",
                   "Its root group never reached the disk, or is gone, with its attributes and the "
                   "names of its members.");
        report_add(report, "fixes", "Make a new root group.");
    } else if (node->headless) {
        report_add(report, "problems", "%s: the group's header is gone, with its attributes.",
                   node->path);
        report_add(report, "fixes", "Give %s a new header.", node->path);
    } else if (node->lost_blocks) {
        report_add(report, "problems",
                   "%s: a part of its header is gone, with any attributes in it.", node->path);
        report_add(report, "fixes", "Keep the rest of the header of %s.", node->path);
    }
    if (node->group.damaged || (node->changed && !node->headless)) {
        report_add(report, "problems",
                   "%s: the group's list of members %s damaged. Any that it no longer names are "
                   "in " LOST_AND_FOUND
                   ", or else are gone. Members that were deleted may be back.",
                   node->path, node->group.damaged ? "is" : "may be");
        report_add(report, "fixes", "Give %s a new list of members.", node->path);
    }
    relinking->lost_members |= node->group.damaged;
    if (node->kind == NODE_DAMAGED)
        note_loss(relinking, node);
}

/* Takes over `path`, and gives paths to all that lies under the node. */
static void reach(struct relinking *relinking, struct node *top, char *path)
{
    VEC(struct node *) queue = {0};
    top->path = path;
    vec_push(&queue, top);
    for (size_t i = 0; i < queue.count; i++) {
        struct node *node = queue.items[i];
        draft_progress(relinking->tree->draft);
        report_node(relinking, node);
        if (!node->opaque)
            prune(relinking, node);
        vec_foreach (link, &node->group.links) {
            struct node *target = link->target;
            if (target != NULL && target->path == NULL) {
                target->path = join(node, link->name);
                vec_push(&queue, target);
            }
        }
    }
    vec_free(&queue);
}

/* With every list sound, what has no name was deleted, unless it is newer than those lists. */
static bool is_orphan(const struct relinking *relinking, const struct node *node,
                      uint64_t flushed_end)
{
    return node->path == NULL && node->standing != STANDING_STALE &&
           (node->kind == NODE_GROUP || node->kind == NODE_DATASET) &&
           (relinking->lost_members || node->address >= flushed_end);
}

static bool holds_something(const struct relinking *relinking, const struct node *node)
{
    bool holds = node->kind == NODE_DATASET || node->has_attributes;
    vec_foreach (link, &node->group.links)
        holds |= keeps(relinking, node, link);
    return holds;
}

/* The address in the name puts objects in the order in which they lie in the file. */
static bool adopt(struct relinking *relinking, struct node **home, struct node *node)
{
    struct tree *tree = relinking->tree;
    char *path = text_format(LOST_AND_FOUND "/%s-%015" PRIu64,
                             node->kind == NODE_GROUP ? "group" : "dataset", node->address);
    if (*home == NULL)
        *home = tree_make_parent(tree, path);
    if (*home == NULL) {
        free(path);
        return false;
    }
    tree_link(*home, path + sizeof LOST_AND_FOUND, node);
    reach(relinking, node, path);
    return true;
}

/* Those that another orphan names come last, since most are within reach by then. */
static uint64_t adopt_orphans(struct relinking *relinking, uint64_t flushed_end)
{
    const struct tree *tree = relinking->tree;
    struct map named = {0};
    vec_foreach (node, &tree->nodes)
        vec_foreach (link, &(*node)->group.links)
            if (is_orphan(relinking, *node, flushed_end) && keeps(relinking, *node, link) &&
                link->target != NULL && map_get(&named, &link->target, sizeof(void *)) == NULL)
                map_add(&named, &link->target, sizeof(void *), *node);
    struct node *home = NULL;
    uint64_t count = 0;
    size_t total = tree->nodes.count;
    for (size_t turn = 0; turn < 2 * total; turn++) {
        struct node *node = tree->nodes.items[turn < total ? turn : turn - total];
        if (!is_orphan(relinking, node, flushed_end) || !holds_something(relinking, node) ||
            (turn < total && map_get(&named, &node, sizeof(void *)) != NULL))
            continue;
        if (!is_usable(relinking, node)) {
            relinking->withheld += turn >= total;
        } else if (adopt(relinking, &home, node)) {
            count++;
        } else {
            report_hopeless(relinking->report, "Objects without a name survive, but " LOST_AND_FOUND
                                               " cannot take them: something else has that name.");
            break;
        }
    }
    map_clear(&named);
    return count;
}

void relink_tree(struct tree *tree, uint64_t flushed_end, const struct rescue_options *options,
                 json_t *report, struct advice *advice)
{
    struct relinking relinking = {tree, options, report, advice, tree->root_is_new, false, 0};
    reach(&relinking, tree->root, memory_string("/"));
    /* These are within libhdf5's reach, through a list of which we read only a part. */
    vec_foreach (node, &tree->nodes)
        if ((*node)->path == NULL && (*node)->standing == STANDING_CERTAIN && tree->has_opaque)
            (*node)->standing = STANDING_STALE;
    /* If what was lost is a dataset, those without a name were deleted, and it may have their
     * space. */
    vec_foreach (node, &tree->nodes)
        if (relinking.lost_something && !relinking.lost_members && (*node)->path == NULL &&
            (*node)->kind == NODE_DATASET && (*node)->standing == STANDING_PLAUSIBLE &&
            (*node)->address < flushed_end)
            (*node)->standing = STANDING_DISPUTED;
    relinking.lost_members |= relinking.lost_something;
    advice->lacks_headers |= tree->root_is_new;
    uint64_t found = adopt_orphans(&relinking, flushed_end);
    if (found > 0) {
        report_add(report, "problems", "%" PRIu64 " object%s no name.", found,
                   found == 1 ? " has" : "s have");
        report_add(report, "fixes", "Put %s in " LOST_AND_FOUND ".", found == 1 ? "it" : "them");
        report_add(report, "notes",
                   LOST_AND_FOUND " may also hold objects that were deleted. The names in a "
                                  "deleted group may lead to objects that were made later.");
    }
    if (relinking.withheld > 0)
        report_hopeless(
            report,
            "Datasets whose space may have gone to others are left out: %" PRIu64
            ". repair --guess brings them back, with all their rows listed as inferred.",
            relinking.withheld);
    advice->can_guess |= relinking.withheld > 0;
}
