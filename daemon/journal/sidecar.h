/* FILE.journal: a header, then a log with an entry for each unpublished commit, then a spill area
 * for the overwrites of a transaction that outgrows its memory.
 *
 * A sidecar begins as a draft under another name, and its first sync names it. So a file that has
 * the name also has a whole header, and a header that cannot be read is damage. */
#ifndef JOURNAL_SIDECAR_H
#define JOURNAL_SIDECAR_H

#include "daemon/journal/target.h"

struct sidecar;

/* For a file that is in this state. It is only in memory until a writer begins its draft. */
struct sidecar *sidecar_new(struct target *target, const struct baseline *baseline,
                            const struct journal_limits *limits);
int sidecar_begin_draft(struct sidecar *sidecar, struct error *err);
/* Opens one that was left behind. With `to_finish` it is made durable, so that it can be built on.
 * Whatever the result, the caller calls sidecar_free. */
int sidecar_open(struct target *target, bool to_finish, struct sidecar **sidecar,
                 struct error *err);
/* Removes a draft, and leaves a named one. Takes NULL too. */
void sidecar_free(struct sidecar *sidecar);

const struct sidecar_header *sidecar_header(const struct sidecar *sidecar);
bool sidecar_is_named(const struct sidecar *sidecar);
uint64_t sidecar_entry_count(const struct sidecar *sidecar);
/* Whether the log must be emptied before the next entry. */
bool sidecar_is_full(const struct sidecar *sidecar);

/* Makes all that was written durable. Afterwards it is named, and the HDF5 file protected. */
int sidecar_sync(struct sidecar *sidecar, struct error *err);
/* After target_follow: brings a named sidecar to the side of a file that has moved. */
int sidecar_follow(struct sidecar *sidecar, struct error *err);
/* Returns once the entry is durable. */
int sidecar_append(struct sidecar *sidecar, const struct delta *delta, struct error *err);
/* Notes in the header how long the log is, so that a damaged last entry cannot pass for a torn one
 * once a publish has begun. It is only a hint, and is not synced. */
int sidecar_note_count(struct sidecar *sidecar, struct error *err);
/* Durably starts an empty log for a file that is in this state. */
int sidecar_restart(struct sidecar *sidecar, const struct baseline *baseline, struct error *err);
int sidecar_remove(struct sidecar *sidecar, struct error *err);

/* Reads the next entry of an opened sidecar. Returns 1 with a delta, which the caller frees, or 0
 * at the end of the log, or -1: with ERROR_CORRUPT if an entry that was once whole is not. */
int sidecar_next(struct sidecar *sidecar, uint64_t old_length, struct delta *delta,
                 struct error *err);

/* The spill area, by the blocks of the HDF5 file. The second is a blocks_reader. */
int sidecar_write_spill(struct sidecar *sidecar, struct range blocks, const char *bytes,
                        struct error *err);
int sidecar_read_spill(void *sidecar, struct range blocks, char *bytes, struct error *err);
/* Lets the next transaction use the area from its start. */
void sidecar_release_spill(struct sidecar *sidecar);

#endif
