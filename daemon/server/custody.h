/* Opening and closing the store of a served file, and telling other programs where it is served:
 * in the runtime folder, and beside the file. These calls wait for the disk, so they are for an
 * errand, or for the time before the loop runs. One thread at a time makes them.
 *
 * A store under a --root listens on a socket of its own while it is open. Programs that know only
 * its path find it there, as they would find a daemon with --store. */
#ifndef SERVER_CUSTODY_H
#define SERVER_CUSTODY_H

#include "daemon/server/commons.h"
#include "proto/runtime.h"

/* `entry` is that of --store, or NULL under a --root. All three must outlive the custody. */
struct custody *custody_new(const struct commons *commons, const char *path,
                            const struct runtime_entry *entry);
void custody_free(struct custody *custody);

/* For the file of --store, at the start. custody_open and custody_lend do it themselves. */
void custody_announce(struct custody *custody, bool lent);
int custody_open(struct custody *custody, struct store_wish wish, struct store **store,
                 struct error *err);
/* Both close the store as api_close does. After the first, the file of --store is still announced.
 * The second takes NULL for such a file. */
int custody_lend(struct custody *custody, struct store *store, struct link *finished,
                 struct error *err);
int custody_close(struct custody *custody, struct store *store, struct link *finished,
                  struct error *err);

/* These are for the loop's thread, and are about the store's own socket, if it has one. Call the
 * first after an open and then now and then, and the second before a close. The loop must turn
 * between that and the next open, or custody_free. */
void custody_accept(struct custody *custody);
void custody_stop_accepting(struct custody *custody);

#endif
