/* Decides what becomes of stored rows that lie in no chunk that counts. They go on being shown, as
 * remnants, unless an option excludes them. So a wrong guess about a chunk never costs a value. */
#ifndef ADOPT_REMNANTS_H
#define ADOPT_REMNANTS_H

#include "daemon/adopt/member.h"

struct remnants {
    struct ranges shown;
    struct ranges hidden; /* they held something, but are excluded */
};

/* The sets are of rows: those of the chunks that count, those that have any tile, and those that an
 * option rules out. */
struct remnants remnants_find(struct member *member, const struct ranges *counted,
                              const struct ranges *touched, const struct ranges *excluded,
                              bool was_store);

#endif
