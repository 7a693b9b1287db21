/* The objects of a broken file and the links between them, as far as they survive: those that the
 * root leads to, and those that only a scan has found. It is read without libhdf5, changed in
 * memory, and written to the end of the draft. */
#ifndef RESCUE_TREE_H
#define RESCUE_TREE_H

#include "daemon/format/group.h"
#include "daemon/format/superblock.h"

enum node_kind {
    NODE_LOST,    /* its header is zeros, or is not on the disk */
    NODE_DAMAGED, /* other bytes lie there */
    NODE_GROUP,
    NODE_DATASET,
    NODE_OTHER,
};

/* How far its header can be believed. See doubts.h. */
enum standing {
    STANDING_PLAUSIBLE,
    STANDING_CERTAIN,
    STANDING_DISPUTED,
    STANDING_STALE,
};

enum lost_kind {
    LOST_ANYTHING,
    LOST_GROUP,
    LOST_NO_GROUP,
};

struct node {
    uint64_t address; /* of its header */
    enum node_kind kind;
    enum standing standing;
    uint64_t allowed_links;   /* by its header's own count */
    uint64_t links;           /* from all the lists that survive */
    enum lost_kind lost_kind; /* if its header cannot be read */
    bool has_attributes;
    bool lost_blocks; /* of its header, which can do without them */
    char *path;       /* NULL until it is known to be within reach */

    /* Only of a group. The target of each hard link is a node. */
    struct group group;
    bool headless; /* it needs a new header */
    bool changed;  /* it needs a new list */
    bool opaque;   /* libhdf5 reads more of its list than we do, so that must stay */
};

/* What libhdf5 made of the file before the scan, as sets of the addresses of headers. */
struct first_look {
    struct ranges reached, sound_groups;
    bool distrust; /* it failed on some group that we found sound, or crashed */
};

struct tree {
    struct draft *draft;
    struct superblock *superblock;
    struct node *root;
    bool root_is_new, has_opaque;
    VEC(struct node *) nodes;
    struct map by_address;
    struct ranges space; /* of the headers and the lists */
    uint64_t floor;      /* nothing new may lie before this address */
};

/* The draft and the superblock must outlive the result. */
struct tree *tree_read(struct draft *draft, struct superblock *superblock,
                       const struct survivors *survivors, const struct first_look *first);
void tree_free(struct tree *tree);

/* NULL if the path leads to nothing. */
struct node *tree_find(const struct tree *tree, const char *path);
/* For a header that has just been put in the draft. */
struct node *tree_add_dataset(struct tree *tree, uint64_t address);
/* The group in which the last name of `path` belongs, which is made if need be. NULL if something
 * else stands in the way. */
struct node *tree_make_parent(struct tree *tree, const char *path);
/* The name must be new to the group. */
void tree_link(struct node *group, const char *name, struct node *target);
/* Puts in the draft what has changed in the nodes that have a path. */
void tree_write(struct tree *tree);

#endif
