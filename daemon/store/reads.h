/* Reads stored bytes back on the read threads, so that no commit waits for them.
 *
 * The commit thread starts a read between groups. It copies out the few entries of the catalog that
 * the read needs, and pins their space. So a read sees one durable state, whatever follows (I1). */
#ifndef STORE_READS_H
#define STORE_READS_H

#include "daemon/store/check.h"
#include "daemon/store/committer.h"

/* Bytes of an own tile as they are stored, or of a column of shared tiles as plain rows. */
struct stored_bytes {
    uint64_t place; /* the tile or the column */
    uint64_t offset, size;
};

/* On a read thread. It takes over `bytes`, and `err`, which is set if the read has failed. */
typedef void read_done(void *context, void *bytes, struct error *err);
int reads_fetch(struct committer *committer, const struct dataset *dataset,
                struct stored_bytes which, read_done *done, void *context, struct error *err);

/* On the commit thread, within a group. `commit` is the state that was checked. That group records
 * the first checksums of `summed` chunks. */
typedef void verify_done(void *context, const struct verdict *verdict, uint64_t commit,
                         uint64_t summed);
void reads_verify(struct committer *committer, const struct dataset *dataset, struct range chunks,
                  verify_done *done, void *context);

#endif
