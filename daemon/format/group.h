/* A group's list of members, in each of its three forms: a symbol table, link messages in the
 * header, and link messages in a fractal heap. It is read as far as it survives. */
#ifndef FORMAT_GROUP_H
#define FORMAT_GROUP_H

#include "base/map.h"
#include "daemon/format/object.h"
#include "daemon/format/survivors.h"

#define LINK_HARD 0
#define LINK_SOFT 1
/* What a symbol table's entry has a copy of. The superblock has such an entry for the root. */
#define CACHES_TABLE 1
#define CACHES_SOFT_LINK 2
#define NO_FREE_BLOCK 1 /* ends a local heap's list of them */

/* The B-tree and the heap of a symbol table, which are 0 if they are not known. */
struct symbol_table {
    uint64_t tree, heap;
};

struct link {
    char *name; /* or NULL, where a symbol table's entry has lost its own */
    unsigned type;
    uint64_t address;           /* of a hard link's object */
    struct buffer value;        /* of any other link */
    struct symbol_table cached; /* a copy of what that object's header says */
    void *target;               /* for the caller's use */
    uint64_t name_offset;       /* in a symbol table's heap */
};

struct links {
    struct link *items;
    size_t count, capacity;
};

struct group {
    struct links links;
    bool damaged;        /* the list may be incomplete, or mislead libhdf5 */
    bool lost_nodes;     /* nodes of its symbol table may survive where nothing leads to them */
    uint64_t name_count; /* how many names that table's heap has */
    bool in_heap; /* the links lie in a fractal heap, of which only the blocks were checked */
    struct ranges space; /* of its nodes and heaps */
    struct fields names; /* a symbol table's heap */
};

/* The records of the surviving indexes of names, which vouch for the links in fractal heaps. */
struct map group_read_name_records(struct draft *draft, const struct survivors *survivors);

bool object_is_group(const struct object *object);
/* Both fill in a zeroed group. */
void group_read(struct draft *draft, const struct object *header, const struct survivors *survivors,
                const struct map *records, struct group *group);
void group_read_table(struct draft *draft, struct symbol_table table, struct group *group);
/* Adds the entries of a symbol node to `links`, with the names that `group` has for them. False
 * unless it is such a node, and those names are in order. */
bool group_read_node(struct draft *draft, const struct group *group, uint64_t address,
                     struct links *links, struct ranges *space);

/* By name, and those without one first. */
void links_sort(struct links *links);
void link_free(struct link *link);
void links_free(struct links *links);
void group_free(struct group *group);

#endif
