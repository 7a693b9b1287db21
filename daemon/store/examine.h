/* What a start would find, without a lock and without a write. */
#ifndef STORE_EXAMINE_H
#define STORE_EXAMINE_H

#include "daemon/store/store.h"

/* Appends a line to `problems` for whatever a start would mend, and fails as a start would. Gives
 * the manifest's catalog, also on failure, or NULL if that cannot be read or an edit has outdated
 * it. Appends to `drops` the changes ["drop", dataset id or null for all, chunks] that a start
 * would make. */
int store_examine(const struct store_options *options, struct catalog **catalog, json_t *problems,
                  json_t *drops, struct error *err);

#endif
