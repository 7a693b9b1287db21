/* A start: finds and locks the files, replays the manifest, and decides how the file stands to it.
 *
 * It creates a store that is absent, and adopts a file that another program has edited. Both leave
 * a new manifest, which is then replayed like any other. Whatever it cannot account for, it refuses
 * before it has changed any stored data (I8). What remains of recovery (I7) is to write the carried
 * bytes, an ordinary commit of the diagnosis's drops, and an ordinary publish, so it may crash at
 * any point as they may. */
#ifndef STORE_START_H
#define STORE_START_H

#include "daemon/store/diagnose.h"

/* On success the caller closes the files. It frees the other two either way. */
int start_load(const struct store_options *options, struct store_files *files,
               struct history *history, struct diagnosis *diagnosis, struct error *err);

/* What a start would find, without a lock and without a write. It gives a notice of whatever a
 * start would mend, and fails as a start would. `*catalog` is the manifest's, also on failure, or
 * NULL if that cannot be read or an edit has outdated it. `drops` gets the records that a start
 * would commit, and then the carried bytes that it would write. */
int start_examine(const struct store_options *options, struct catalog **catalog,
                  struct records *drops, struct error *err);

#endif
