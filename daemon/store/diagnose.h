/* Decides, without writing, how a file stands to its manifest: see docs/durability.md. */
#ifndef STORE_DIAGNOSE_H
#define STORE_DIAGNOSE_H

#include "daemon/store/files.h"
#include "daemon/store/history.h"

/* Starts zeroed. */
struct diagnosis {
    bool edited;               /* by another program, at no cost to any commit: adopt it again */
    const struct header *live; /* in the history; NULL if the file's header must be replaced */
    struct records drops; /* of what the file has lost, after the tiles that rewind.h puts back */
    VEC(struct error) notices;
};

/* Fails for whatever cannot be explained (I8). The caller frees the diagnosis either way. */
int diagnose(const struct store_options *options, struct store_files *files,
             const struct history *history, struct diagnosis *diagnosis, struct error *err);
void diagnosis_free(struct diagnosis *diagnosis);

#endif
