/* What this layer remembers of one store: the notices of its start, and counts of its commits. It
 * is the store's context, and the commit thread's. */
#ifndef API_NOTES_H
#define API_NOTES_H

#include "daemon/api/api.h"

struct notes *notes_new(const json_t *notices);
void notes_free(struct notes *notes);

/* A new list. */
json_t *notes_notices(const struct notes *notes);

/* Counts a commit request for the store and for its datasets. A rejection takes 0 seconds. */
void notes_count_commit(struct store *store, const struct commit *commit, bool rejected,
                        double seconds);
/* A new object, with those counts for the store. */
json_t *notes_counts(const struct notes *notes);

#endif
