/* The ways in which a manifest is born. Each leaves it locked, for a start to replay. */
#ifndef STORE_CREATE_H
#define STORE_CREATE_H

#include "daemon/store/files.h"
#include "daemon/store/history.h"

/* Makes an empty store where there is no file, setting aside the manifest of a deleted one. */
int create_store(const struct store_options *options, struct store_files *files, struct error *err);
/* Makes an empty store in place of the open file and its manifest. */
int create_replacement(struct store_files *files, struct error *err);
/* Writes a manifest for the open file as it is. `history` is that of its former one, or NULL. */
int create_adopted(const struct store_options *options, struct store_files *files,
                   const struct history *history, struct error *err);

#endif
