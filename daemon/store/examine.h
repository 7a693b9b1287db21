/* What a start would find, without a lock and without a write. */
#ifndef STORE_EXAMINE_H
#define STORE_EXAMINE_H

#include "daemon/store/store.h"

/* Appends a line to `problems` for whatever a start would mend, and fails as a start would. Gives
 * the manifest's catalog whenever that can be read, also on failure, and else NULL. */
int store_examine(const struct store_options *options, struct catalog **catalog, json_t *problems,
                  struct error *err);

#endif
