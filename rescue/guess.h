/* A writer that appends gets each tile placed after the one before, with index nodes in between.
 * So tiles that no node lists may be found in the unexplained space after their predecessor. */
#ifndef RESCUE_GUESS_H
#define RESCUE_GUESS_H

#include "daemon/format/index.h"

/* The space in which no tile is looked for. */
struct no_tiles {
    const struct ranges *taken; /* it holds something else */
    const struct ranges *data;  /* the part of that which is array data */
    const struct ranges *wiped;
};

/* Counts the tiles that no node lists but that seem to lie in order. Unless `inferred` is NULL, it
 * also adds them to the index, and their rows to that set. */
uint64_t guess_tiles(struct index *index, struct no_tiles space, struct ranges *inferred);

#endif
