/* Makes a sound tree of what survives: links that lead nowhere go, and objects that nothing leads
 * to get a name in /lost+found. */
#ifndef RESCUE_RELINK_H
#define RESCUE_RELINK_H

#include "rescue/plan.h"
#include "rescue/tree.h"

/* For a tree whose doubts were weighed. It gives a path to each node that is then within reach, and
 * reports what it did and what other options would do. What lies from `flushed_end` on was written
 * after the last flush. */
void relink_tree(struct tree *tree, uint64_t flushed_end, const struct rescue_options *options,
                 json_t *report, struct advice *advice);

#endif
