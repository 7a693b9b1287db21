/* Decides, without writing, how a file stands to its manifest: see docs/durability.md. */
#ifndef STORE_DIAGNOSE_H
#define STORE_DIAGNOSE_H

#include "daemon/store/history.h"
#include "daemon/store/store.h"

struct diagnosis {
    bool edited;               /* after a clean stop, by something else: adopt it again */
    const struct header *live; /* in the history; NULL if the file's header must be replaced */
    json_t *drops;             /* operations that drop what the file has lost */
    json_t *notices;
};

/* Fails for whatever cannot be explained (I8). The caller frees the diagnosis either way. */
int diagnose(const struct store_options *options, struct file *data,
             const struct manifest *manifest, const struct history *history,
             struct diagnosis *diagnosis, struct error *err);
void diagnosis_free(struct diagnosis *diagnosis);

/* Adds to an error about a manifest what to do without it. */
int diagnose_advise_adopt(const char *path, struct error *err);

/* losses.c */
/* Adds to `drops` the chunks that lie past the end of the file, and those written after the commit
 * `since` that do not match their checksums. Gives the committed ones as text, or NULL. */
char *losses_find(struct file *data, struct catalog *catalog, uint64_t since, json_t *drops);
/* Whether most of a small sample of the data, if there is any, matches its checksums. */
bool losses_sample_matches(struct file *data, struct catalog *catalog);

#endif
