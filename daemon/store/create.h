/* The two ways in which a manifest is born. Both leave it locked, for a start to replay. */
#ifndef STORE_CREATE_H
#define STORE_CREATE_H

#include "daemon/store/state.h"

/* Makes an empty store where there is no file, setting aside the manifest of a deleted one. */
int create_store(struct store *store, struct error *err);
/* Writes a manifest for the open file as it is. `old` is its former catalog, or NULL. */
int create_adopted(struct store *store, const struct store_options *options,
                   const struct catalog *old, struct error *err);

#endif
