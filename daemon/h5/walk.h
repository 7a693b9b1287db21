/* Goes through the groups of a file, breadth first: the root, and parents before children. */
#ifndef H5_WALK_H
#define H5_WALK_H

#include "daemon/h5/reader.h"

enum h5_walk_kind {
    H5_EVERY_NAME,   /* with a group's members in the order of their names */
    H5_EVERY_OBJECT, /* once each, and in the file's own order, which gets furthest in damage */
};

enum h5_link_kind {
    H5_LINK_FIRST, /* the first name that was found for an object */
    H5_LINK_REPEATED,
    H5_LINK_SOFT,
    H5_LINK_EXTERNAL,
};

struct h5_link {
    char *path; /* "/" or "/a/b", which lasts as long as the walk */
    enum h5_link_kind kind;
    uint64_t address; /* of the object's header, for the first two kinds */
};

struct h5_walk;

struct h5_walk *h5_walk_new(struct h5_reader *reader, enum h5_walk_kind kind);
void h5_walk_free(struct h5_walk *walk);

/* False when there is no link left. */
bool h5_walk_next(struct h5_walk *walk, struct h5_link *link);
/* Queues the members of the group that was given last. If its list is damaged, this queues those
 * that it found, records the damage in the draft, and fails with ERROR_CORRUPT. */
int h5_walk_descend(struct h5_walk *walk, struct error *err);

#endif
