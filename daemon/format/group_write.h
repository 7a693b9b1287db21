/* Gives a group a new list of members, at the end of the draft. */
#ifndef FORMAT_GROUP_WRITE_H
#define FORMAT_GROUP_WRITE_H

#include "daemon/format/group.h"
#include "daemon/format/superblock.h"

/* Appends the header of a group that group_write has yet to give a list. Returns its address. */
uint64_t group_create(struct draft *draft, uint64_t links);
/* The links must be in the order of their names, which must differ. The header at `address` keeps
 * its place and its attributes. */
void group_write(struct draft *draft, const struct superblock *superblock, uint64_t address,
                 const struct links *links);

#endif
