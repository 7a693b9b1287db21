/* Decides, without writing, how a file stands to its manifest: see docs/durability.md. */
#ifndef STORE_DIAGNOSE_H
#define STORE_DIAGNOSE_H

#include "daemon/store/history.h"
#include "daemon/store/store.h"

struct diagnosis {
    bool edited;               /* by another program, at no cost to any commit: adopt it again */
    const struct header *live; /* in the history; NULL if the file's header must be replaced */
    json_t *drops;             /* operations that drop what the file has lost */
    json_t *notices;
};

/* Fails for whatever cannot be explained (I8). The caller frees the diagnosis either way. */
int diagnose(const struct store_options *options, struct file *data,
             const struct manifest *manifest, const struct history *history,
             struct diagnosis *diagnosis, struct error *err);
void diagnosis_free(struct diagnosis *diagnosis);

/* advice.c. Each returns -1. The first fills the error, and the others add the next step to it. */
int advise_on_foreign_file(const struct store_options *options, const char *path,
                           struct error *err);
int advise_on_wrong_manifest(const struct store_options *options, const char *path,
                             struct error *err);
int advise_on_edit(const struct store_options *options, const char *path, struct error *err);

/* losses.c. Both fail if a read does. */
/* Adds to `drops` the chunks that lie past the end of the file, and those written after the commit
 * `since` that do not match their checksums. `*description` names the committed ones, or is NULL;
 * the caller frees it either way. */
int losses_find(struct file *data, struct catalog *catalog, uint64_t since, json_t *drops,
                char **description, struct error *err);
/* Finds whether most of a small sample of the data, if there is any, matches its checksums. */
int losses_sample(struct file *data, struct catalog *catalog, bool *matches, struct error *err);

#endif
