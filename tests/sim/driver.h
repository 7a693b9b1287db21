/* Drives a stepped store on a simulated disk, one request at a time. The disk fails a start,
 * a stop or a step that makes so many calls that it must be hanging. */
#ifndef SIM_DRIVER_H
#define SIM_DRIVER_H

#include "daemon/api/api.h"
#include "daemon/store/upload.h"
#include "tests/sim/disk.h"

/* Opens DISK_STORE, creating it if need be. A short manifest is already compacted. */
int driver_open(struct disk *disk, struct store **store, struct error *err);
/* Stops the store cleanly. No request may be outstanding. */
int driver_close(struct disk *disk, struct store *store, struct error *err);
/* Frees the store without letting it touch the disk again. Outstanding requests come back to
 * their owner unanswered. */
void driver_abandon(struct disk *disk, struct store *store);

/* Steps one worker, or each worker once. False if there was no work. */
bool driver_step_worker(struct disk *disk, struct store *store, enum worker worker);
bool driver_step(struct disk *disk, struct store *store);
/* Submits a request and steps until it has its answer. No other may be outstanding. */
void driver_call(struct disk *disk, struct store *store, struct request *request);
/* The same for a message, which it takes over. Gives the reply, or NULL if it failed. */
json_t *driver_ask(struct disk *disk, struct store *store, json_t *message);
/* Sends one piece, in parts of at most `stride` bytes, yielding its buffer after each. */
void driver_send(struct disk *disk, struct store *store, struct upload *upload, struct piece piece,
                 const void *bytes, size_t size, size_t stride);

#endif
