/* Which blocks of the file may be written (I1). Any thread may call these.
 *
 * Space that a commit releases is *dying* while the live header or a read in flight may name it,
 * then *dead* while a reader may hold an older header, and *free* once a probe finds no reader. */
#ifndef STORE_SPACE_H
#define STORE_SPACE_H

#include "base/ranges.h"
#include "daemon/store/history.h"

struct space_report {
    uint64_t used, dying, dead;
    uint64_t dead_headers;
    bool full;  /* the last attempt to grow failed */
    bool blind; /* the file system cannot tell whether there are readers */
};

/* `live` is the header that the file shows, or NULL if it may show anything. */
struct space *space_new(struct file *file, const struct catalog *catalog,
                        const struct header *live);
void space_free(struct space *space);

/* Gives whole blocks, with disk set aside for them. */
int space_take(struct space *space, uint64_t size, uint64_t *address, struct error *err);
/* Takes back blocks that no record ever named. */
void space_return(struct space *space, uint64_t address, uint64_t size);
/* Takes what the catalog has released. */
void space_release(struct space *space, struct catalog *catalog);
/* Says that a header is durably live, in place of `old`. */
void space_published(struct space *space, const struct header *live, struct range old);
/* Keeps what `commit` named from dying, until space_unpin. */
void space_pin(struct space *space, uint64_t commit);
void space_unpin(struct space *space, uint64_t commit);

/* Both say how things stand. The second first frees dead space, if there is no reader. */
struct space_report space_report(struct space *space);
struct space_report space_reclaim(struct space *space);
/* Whether `size` bytes are free below `address`. */
bool space_has_room_below(struct space *space, uint64_t size, uint64_t address);
/* Gives the disk blocks of free space back to the file system. */
void space_punch(struct space *space);
/* Cuts free space off the end of the file. */
int space_cut(struct space *space, struct error *err);

/* How long the file must be. */
uint64_t space_length(struct space *space);
/* A reader takes the file's length before it reads the superblock. Waits until none can be left
 * that took a length below `end`. */
void space_await_length(struct space *space, uint64_t end);

#endif
