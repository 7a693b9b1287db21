/* The allocator: which blocks of the file may be written (I1). It is plain data, which makes no
 * system call and has no lock. room.h puts disk behind it, and lets threads share it.
 *
 * A block is *free*, or *used* by whoever took it. When a commit releases it, it is *dying* for as
 * long as the live header or a read in flight may name it. It is then *dead*, since another process
 * may still hold an older header, and free again once it is known that none does. */
#ifndef STORE_SPACE_H
#define STORE_SPACE_H

#include "base/ranges.h"

struct space_report {
    uint64_t used, dying, dead;
    uint64_t dead_headers; /* a part of `dead` */
};

/* All from `top` on is free, and all below it used. No block below `floor` is ever released.
 * `shown` is the last commit that the live header shows. */
struct space *space_new(uint64_t floor, uint64_t top, uint64_t shown);
void space_free(struct space *space);

/* The free blocks. The last range has no end. */
const struct ranges *space_free_blocks(const struct space *space);
/* The lowest run of at least `size` bytes in a set, or an empty one. */
struct range space_first_fit(const struct ranges *set, uint64_t size);
void space_take(struct space *space, struct range blocks);
/* Takes back blocks that no record ever named. */
void space_return(struct space *space, struct range blocks);

/* Commits must not fall from one call to the next. */
void space_release(struct space *space, uint64_t commit, struct range blocks);
/* Says that a header which shows `commit` is durably live, in place of the one in `old_header`. */
void space_published(struct space *space, uint64_t commit, struct range old_header);
/* Keeps alive what `commit` named, until space_unpin. */
void space_pin(struct space *space, uint64_t commit);
void space_unpin(struct space *space, uint64_t commit);

/* Lets die what nothing of ours names any more, and returns whether any space is dead. */
bool space_age(struct space *space);
/* For when no other process has the file open. */
void space_reuse_dead(struct space *space);

struct space_report space_report(const struct space *space);
/* Aborts unless every block has one state, and those of `named` are used. It is slow. */
void space_audit(const struct space *space, const struct ranges *named);

#endif
