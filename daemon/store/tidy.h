/* Readies the shared tiles that have gaps for a header. Commit thread only, between groups.
 *
 * A gap must read as fill (I4), and stay so for as long as a reader holds the header (I1). A *tidy*
 * tile is known to have fill in its gaps, and is sealed, so every header can link it as it lies. A
 * tile that this daemon has filled needs only the seal. Any other is read first, and moved if a gap
 * holds something else, such as a dropped chunk. Whatever stays untidy is copied into each header,
 * which is correct too, but slow. */
#ifndef STORE_TIDY_H
#define STORE_TIDY_H

#include "daemon/store/committer.h"

/* A pass over all tiles. Zero all but the first to begin one. */
struct tidying {
    /* The file is known to have all that was written up to this commit. Since it may be a backup, a
     * tile that changed later is read again, even if the manifest calls it tidy. */
    uint64_t trusted;
    uint32_t dataset; /* where the next step begins */
    uint64_t number;
    bool done;
};

/* Does a few MiB of the pass, and makes that durable. After a failure no header may be built. */
int tidy_step(struct committer *committer, struct tidying *tidying, struct error *err);

#endif
