/* Changes to a catalog as JSON arrays: the operations of a manifest line. See docs/format.md. */
#ifndef CATALOG_RECORD_H
#define CATALOG_RECORD_H

#include "daemon/catalog/catalog.h"

/* Checks one operation, which may be anything at all, and applies it. */
int record_apply(struct catalog *catalog, const json_t *operation, struct error *err);
/* Checks what no single operation shows: that every chunk has its tiles. */
int record_check(const struct catalog *catalog, struct error *err);

/* Each of these appends one operation and a comma to `text`. All but the first are frequent,
 * and are written without building JSON values. */
void record_write(struct buffer *text, const json_t *operation);
void record_write_slot(struct buffer *text, uint32_t dataset, uint64_t chunk,
                       const struct slot *slot);
void record_write_tile(struct buffer *text, uint32_t dataset, uint64_t number,
                       const struct tile *tile);
void record_write_serial(struct buffer *text, struct serial serial, struct result result);
void record_write_left(struct buffer *text, uint64_t client);
/* None of the frequent ones is longer than this. */
#define RECORD_SIZE_LIMIT 128

/* The operation that adds `chunks` to a dataset's `once_complete`. */
json_t *record_protect(const struct dataset *dataset, const struct ranges *chunks);

/* Appends the operation that drops `chunks`, if there are any, from a dataset or else from all. */
void record_drop(json_t *operations, const struct dataset *dataset, const struct ranges *chunks);
/* The same for chunks that are damaged in one dataset. They go from the others too, so that they
 * are written again as a whole, but not from those that were finished in an earlier pass. */
void record_drop_damaged(json_t *operations, const struct catalog *catalog,
                         const struct dataset *damaged, const struct ranges *chunks);

/* Gives `emit` the operations that build `catalog` in an empty one, about a MiB at a time, each
 * followed by a comma. Stops when `emit` fails. The store id and commit number are not in them. */
typedef int record_emit(void *context, struct buffer *text, struct error *err);
int record_dump(const struct catalog *catalog, record_emit *emit, void *context, struct error *err);
/* The same for the operations that repeat the tiles which were changed after `commit`. */
int record_dump_tiles_since(const struct catalog *catalog, uint64_t commit, record_emit *emit,
                            void *context, struct error *err);

#endif
