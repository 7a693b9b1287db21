/* Decides, for each group, how its bytes become durable (I2): by a sync of the data file, or in its
 * own line of the manifest. It is plain data, and part of the committer.
 *
 * Bytes that a line has *carried* reach the file later. The next group that syncs the file says so
 * in its line, and until then the manifest is their only durable copy. carried.h is the start's
 * side of this. */
#ifndef STORE_CARRIER_H
#define STORE_CARRIER_H

#include "daemon/catalog/record.h"

/* `unsynced` records of the manifest carry bytes already. */
struct carrier *carrier_new(size_t unsynced);
void carrier_free(struct carrier *carrier);

/* Both add to the group: bytes that the file must be synced for, or bytes that may be carried. */
void carrier_require_sync(struct carrier *carrier);
void carrier_offer(struct carrier *carrier, struct range place, const char *pattern, size_t size);
/* Whether the group has any bytes. */
bool carrier_has_bytes(const struct carrier *carrier);

/* Appends the group's bytes to its operations, or returns false if they need a sync. `room_changes`
 * is room.h's count. */
bool carrier_encode(const struct carrier *carrier, uint64_t room_changes,
                    struct buffer *operations);
/* Each of these ends the group. The second takes the count from before the sync, and adds to the
 * operations that nothing is carried any more. They are NULL if a new manifest carries nothing. */
void carrier_note_carried(struct carrier *carrier);
void carrier_note_synced(struct carrier *carrier, uint64_t room_changes, struct buffer *operations);
/* Whether the manifest has bytes that the file may lack, as far as a start could tell. */
bool carrier_has_unsynced(const struct carrier *carrier);

#endif
