/* Gives each missing chunk of a file to one producer.
 *
 * The claims that name the same datasets make a *pass*, and passes know nothing of each other.
 *
 * Only the store knows what is missing, so claims are answered from a *lookup*, a `chunks` request.
 * It shows the store as of its submission. So it may answer only the claims that came before it,
 * and a chunk released since then, which may have been committed too, waits for the next. A pass
 * has at most one lookup under way. A claim is advice and no lock: the store knows nothing of it.
 */
#ifndef SERVER_CLAIMS_H
#define SERVER_CLAIMS_H

#include "base/ranges.h"
#include "daemon/server/connection.h"

/* `path` is for messages, and must outlive the claims. */
struct claims *claims_new(const char *path);
void claims_free(struct claims *claims);

/* Notes that which chunks are missing may have changed. */
void claims_outdate(struct claims *claims);
/* For a new epoch: ends every claim, and refuses the waiting ones of older epochs. */
void claims_void(struct claims *claims, uint64_t epoch);
/* A pass for which the caller must now submit a lookup, and later hand over its reply or its error.
 * NULL if there is none. */
struct pass *claims_begin_lookup(struct claims *claims);
/* A new list, for that lookup. */
json_t *pass_names(const struct pass *pass);
void claims_end_lookup(struct pass *pass, const json_t *lookup, const struct ranges *missing,
                       struct error *err);

/* A client's part in them. `epoch` points to the one that the client writes under. */
struct claimant *claimant_new(struct claims *claims, struct connection *connection,
                              const uint64_t *epoch);
/* Releases its chunks, and leaves its waiting claims unanswered. */
void claimant_free(struct claimant *claimant);
/* These answer request `id`, a claim perhaps after a lookup. `list` is the request's "names", or
 * NULL, and `epoch` is the file's. */
void claimant_claim(struct claimant *claimant, const json_t *list, uint64_t id, uint64_t epoch);
void claimant_release(struct claimant *claimant, const json_t *list, uint64_t id, uint64_t chunk);
/* True if it held any chunk. */
bool claimant_release_all(struct claimant *claimant);

#endif
