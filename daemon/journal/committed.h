/* The file as of its last commit, and the publish that makes the file on the disk show that.
 *
 * It is the file with the pages of unpublished commits laid over it. Its *end* is the first block
 * that it does not reach. No committed state needs a block from there on, so a transaction may
 * write those in place (J2).
 *
 * A commit is *heavy* if it has spilled blocks, or if it cuts the file. It must be published before
 * anything else is done, which frees the spill area, and keeps the end from lying below that of the
 * state which the file still shows. */
#ifndef JOURNAL_COMMITTED_H
#define JOURNAL_COMMITTED_H

#include "daemon/journal/sidecar.h"

struct committed;

/* The sidecar is NULL for a new file, which is empty until its first commit. */
struct committed *committed_new(struct target *target, struct sidecar *sidecar);
/* Takes NULL too. */
void committed_free(struct committed *committed);

uint64_t committed_length(const struct committed *committed);
uint64_t committed_end(const struct committed *committed);
size_t committed_page_count(const struct committed *committed);
bool committed_is_heavy(const struct committed *committed);
/* A blocks_reader. Blocks past the end are zeros. */
int committed_read(void *committed, struct range blocks, char *bytes, struct error *err);
/* The `old_hash` that a delta must have if it is to follow this state (J5). */
int committed_hash_under(struct committed *committed, const struct delta *delta, uint64_t *hash,
                         struct error *err);
/* The witness that the superblock has after a publish. */
uint64_t committed_witness(const struct committed *committed);

/* Takes over a delta whose entry is durable. */
void committed_add(struct committed *committed, struct delta *delta);
/* `keep_tail` leaves the blocks past the end, in which a transaction has placed some. */
int committed_publish(struct committed *committed, bool keep_tail, struct error *err);
/* J7: publishes if there is a commit to show or the file is `marked`, cuts off all that lies past
 * the committed length, gives back the file's permissions and removes the sidecar. */
int committed_finish(struct committed *committed, bool marked, struct error *err);

#endif
