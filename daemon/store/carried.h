/* I7: the bytes that a manifest carries, and that its file may lack after a crash. They are a list
 * of RECORD_CARRY, in which a later one hides an earlier one.
 *
 * A start judges the file with those bytes laid over it, since a refusal must change nothing. They
 * go to their place before anything else is written. A store that is read-only keeps the overlay.
 */
#ifndef STORE_CARRIED_H
#define STORE_CARRIED_H

#include "base/file.h"
#include "daemon/catalog/record.h"

/* Has every read of the file show the carried bytes, until it is closed. It copies those from among
 * `records`. Bytes for a block that the file has lost in part are left out. */
void carried_lay_over(struct file *file, const struct records *records);
/* Writes whatever lies over the file, without a sync, and takes the overlay off. */
int carried_write(struct file *file, struct error *err);
/* The blocks that the bytes are for, as a new set. */
struct ranges carried_blocks(const struct records *records);

#endif
