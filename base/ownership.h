/* One owner for a file, across hosts, also where locks reach no further than one mount (I10).
 *
 * It rests on one rule. An owner may write for one *lease*, 10 s, from the start of a read that has
 * shown its own record under the name FILE.owner. A thread repeats that read, and so does any write
 * that finds the time run out. Whoever puts a record in place of another's then waits for longer
 * than a lease. By then the old owner has either seen the new record, or has no time left.
 *
 * The rest is courtesy. An owner renews its record, and a newcomer replaces only one that has stood
 * still. No wait is needed if the record's lock shows that its owner has ended, which it can where
 * both have used the same mount or a local disk. No clocks are compared.
 *
 * On a local disk the file's own locks keep out this machine's other processes, so an owner can do
 * without a record, as on a full disk. Elsewhere it can then only read.
 *
 * Any thread may call these. */
#ifndef BASE_OWNERSHIP_H
#define BASE_OWNERSHIP_H

#include "base/error.h"

#include <stdbool.h>

/* What a call gives, as a negative errno, once another owner has taken the file over. */
#define OWNERSHIP_LOST EOWNERDEAD

struct ownership;

/* `file` is resolved, and need not exist. With `may_wait` this takes up to three and a half leases.
 * It fails with ERROR_BUSY, naming the owner, if that is alive. */
int ownership_take(const char *file, bool may_wait, struct ownership **taken, struct error *err);
/* Removes the record. If no change was noted, it leaves that of an owner who was cut off. */
void ownership_release(struct ownership *ownership);

/* Call these before a change, and after a sync on which an acknowledgement rests. They return 0, or
 * a negative errno. */
int ownership_permit(struct ownership *ownership);
int ownership_confirm(struct ownership *ownership);
void ownership_note_change(struct ownership *ownership);
/* Whether an owner before us may be alive, with a change under way. */
bool ownership_has_displaced(const struct ownership *ownership);

/* Where this process listens, separated by spaces, for the records that it makes from now on. */
void ownership_set_addresses(const char *addresses);
/* Gives a file's record these addresses. `lent` says that h5py programs write the file through the
 * daemon, so that it may be no store; such a record outlasts its owner. This call and the next take
 * the file for a moment, unless this process has it. */
int ownership_announce(const char *file, const char *addresses, bool lent, struct error *err);
/* Lets the record go with its owner, whatever it says. */
void ownership_retract(const char *file);

#endif
