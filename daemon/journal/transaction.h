/* The writes since the last commit, laid over the committed state.
 *
 * A write goes to pages in memory. When there are too many of those, or the write is large, its
 * blocks are *placed*: those past the committed end in the file itself, and the others in the
 * sidecar's spill area. Neither place is part of any committed state, so a transaction is discarded
 * by forgetting it. Its memory is bounded by the limits, whatever its size. */
#ifndef JOURNAL_TRANSACTION_H
#define JOURNAL_TRANSACTION_H

#include "daemon/journal/committed.h"

struct transaction;

/* The sidecar is NULL for a new file. All four must outlive the transaction. */
struct transaction *transaction_new(struct target *target, struct sidecar *sidecar,
                                    struct committed *committed,
                                    const struct journal_limits *limits);
/* Takes NULL too. */
void transaction_free(struct transaction *transaction);

uint64_t transaction_length(const struct transaction *transaction);
size_t transaction_page_count(const struct transaction *transaction);
/* Whether it has changed the file past the committed end. */
bool transaction_has_tail(const struct transaction *transaction);

/* As journal_read, journal_write and journal_set_length. */
int transaction_read(struct transaction *transaction, char *bytes, size_t size, uint64_t offset,
                     struct error *err);
int transaction_write(struct transaction *transaction, const char *bytes, size_t size,
                      uint64_t offset, struct error *err);
int transaction_set_length(struct transaction *transaction, uint64_t length, struct error *err);

/* Moves all of the transaction into `delta`, after which it can only be freed. The placed blocks
 * are then durable, and the file has room for the rest. */
int transaction_seal(struct transaction *transaction, struct delta *delta, struct error *err);
/* The same for a new file, which then holds every byte. Nothing is synced. */
int transaction_place_all(struct transaction *transaction, struct error *err);

#endif
