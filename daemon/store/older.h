/* A file that is older than its manifest is a backup. Going on from the manifest destroys whatever
 * that file shows and the manifest has since given up, though that may be why it was put back. */
#ifndef STORE_OLDER_H
#define STORE_OLDER_H

#include "daemon/store/history.h"

/* Finds whether a file that shows the commit `shown` keeps all its chunks and datasets, once it
 * has `catalog` and the `drops` of what it lacks. Reads the manifest again, and fails if that does.
 */
int older_keeps_all(struct manifest *manifest, uint64_t shown, const struct catalog *catalog,
                    const struct records *drops, bool *keeps, struct error *err);

#endif
