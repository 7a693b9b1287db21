/* I5: a change runs once for its serial, and a repeat gets the first result. Commit thread only.
 *
 * That holds for a rejection too, and for a request that had nothing to change: run again after a
 * later change, either could undo that change. Such a result is recorded at once if that is
 * possible, but a full disk has no room for it, and a store that is only being read stays
 * untouched. It then waits in memory, and is recorded with the client's next change. */
#ifndef STORE_ONCE_H
#define STORE_ONCE_H

#include "daemon/store/committer.h"

/* Makes a change or rejects it, and sets `*value` to what a repeat is to be told. */
typedef int once_change(void *context, uint64_t *value, struct error *err);

/* Runs `change`, unless the serial is a repeat. A client of 0 is not remembered. */
int once_run(struct committer *committer, struct serial serial, once_change *change, void *context,
             uint64_t *value, struct error *err);
/* For a client that will resend nothing. */
void once_forget_client(struct committer *committer, uint64_t client);

#endif
