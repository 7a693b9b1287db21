/* `status` and `resume` for a file that h5py writes through the journal, which has no manifest to
 * tell of it. */
#ifndef CTL_JOURNALED_H
#define CTL_JOURNALED_H

#include "client/ctl/session.h"

/* If the target is a file that is being written so, or whose writer was cut off, this prints its
 * status and sets `*shown`. */
int journaled_show_file(const struct invocation *call, const char *target, bool *shown,
                        struct error *err);
/* Prints the open files of a daemon, and frees the client. */
int journaled_show_folder(const struct invocation *call, h5writer *client, struct error *err);

/* Finishes any journal of the target. `*done` says that it had one and is no store of chunks, so
 * that the result has been printed. */
int journaled_resume(const struct invocation *call, const char *target, bool *done,
                     struct error *err);

#endif
