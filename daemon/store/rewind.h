/* A shared tile moves when a gap that a header shows is filled. A backup from before that move
 * lacks the tile, but has its earlier chunks in the former place. This finds them again. */
#ifndef STORE_REWIND_H
#define STORE_REWIND_H

#include "base/file.h"
#include "daemon/store/history.h"

/* Puts each tile back where it lay at the commit `shown`, if the file has a chunk only there.
 * A tile that has come to lie in such a place goes past the end of the file, and so is lost. It
 * changes the history's catalog, and adds the same changes to `records`. Fails if a read does. */
int rewind_tiles(struct file *data, const struct history *history, uint64_t shown,
                 struct records *records, struct error *err);

#endif
