/* The two steps that make the file no longer than it needs to be. Commit thread only. */
#ifndef STORE_TRIM_H
#define STORE_TRIM_H

#include "daemon/store/publisher.h"

/* If the live header would keep the file from being cut, asks for another one lower down, and
 * returns true. The second step should then wait for that publish. */
bool trim_move_header(struct committer *committer, struct publisher *publisher);
/* Gives all free space back to the file system, and says how many bytes that is. */
int trim_cut(struct committer *committer, uint64_t *freed, struct error *err);

#endif
