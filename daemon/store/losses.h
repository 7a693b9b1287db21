/* Finds the chunks that a file has lost: by being cut, or by being an older copy. Each function
 * fails if a read does. */
#ifndef STORE_LOSSES_H
#define STORE_LOSSES_H

#include "base/file.h"
#include "daemon/store/history.h"

/* Adds to `drops` the chunks that lie past the end of the file, and those written after the commit
 * `since` that do not match their checksums. `*description` names the committed ones, or is NULL;
 * the caller frees it either way. */
int losses_find(struct file *data, struct catalog *catalog, uint64_t since, struct records *drops,
                char **description, struct error *err);
/* Finds whether most of a small sample of the data, if there is any, matches its checksums. */
int losses_sample(struct file *data, const struct history *history, bool *matches,
                  struct error *err);
/* Finds whether a tidy tile of the commit `shown` has anything but fill in a gap. */
int losses_find_written_gap(struct file *data, const struct catalog *catalog, uint64_t shown,
                            bool *found, struct error *err);

#endif
