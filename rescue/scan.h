/* Reads the parts of a file that nothing accounts for, and notes the structures in them. A few
 * threads read past the page cache, each into one buffer of its own. */
#ifndef RESCUE_SCAN_H
#define RESCUE_SCAN_H

#include "daemon/format/survivors.h"

struct scan {
    struct survivors survivors; /* not yet arranged */
    uint64_t unreadable;        /* bytes that the disk failed to read */
    bool overflowed;            /* there were more structures than it has room for */
};

/* What a scan would read: all but `accounted` and the holes of the file. */
struct ranges scan_space(struct draft *draft, const struct ranges *accounted);
/* `progress` is called on this thread. Release the result with survivors_free. */
struct scan scan_run(struct draft *draft, const struct ranges *space,
                     void (*progress)(void *context, uint64_t done, uint64_t total), void *context);

#endif
