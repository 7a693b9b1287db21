/* Decides which of the headers that survive can be believed.
 *
 * libhdf5 does not erase what it deletes, and gives the space to other objects. A dataset may also
 * hold the bytes of another HDF5 file, whose addresses mean nothing here. So a node is
 *
 *   certain    if sound lists lead to it from the root,
 *   stale      if it claims space that a certain one has, or lies in a stored file,
 *   disputed   if it claims the same space as another, or lacks a link in a file where some
 *              structures are evidently stale or foreign,
 *   plausible  otherwise.
 *
 * Stale nodes are left out. The rows of a disputed dataset count as inferred. */
#ifndef RESCUE_DOUBTS_H
#define RESCUE_DOUBTS_H

#include "rescue/tree.h"

/* Sets each node's standing, raises the tree's floor past all contiguous data, and drops the
 * survivors that lie in a stored file. `wary` says that the scan has missed part of the file.
 * Returns the size of the largest contiguous dataset that has no place yet. */
uint64_t doubts_weigh(struct tree *tree, struct survivors *survivors,
                      const struct first_look *first, bool wary);

#endif
