/* The groups along one path, kept open. libhdf5 would walk from the root for every name, in a time
 * that grows with the square of its depth. Paths that come in the order of strcmp share the walk.
 */
#ifndef H5_BRANCH_H
#define H5_BRANCH_H

#include "daemon/h5/library.h"

/* Empty when zeroed. */
struct branch {
    VEC(hid_t) groups;  /* below the root */
    struct buffer path; /* their names, each followed by a slash */
};

/* Gives the group that holds `path`, which stays open until the next call, or a negative
 * identifier. `*name` is the last part of the path. */
hid_t branch_reach(struct branch *branch, hid_t root, const char *path, const char **name);
void branch_close(struct branch *branch);

#endif
