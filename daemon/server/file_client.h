/* A greeted client of a folder, and its requests for the one file that it has open.
 *
 * Its requests wait in a queue. Once in each turn of the loop, all that are waiting become a batch,
 * which an errand serves in order, so that the loop never waits for the disk. A `file_open` is a
 * batch of its own, and first borrows the file from the folder. A client has one batch at a time,
 * and only that batch touches its session. Meanwhile the next requests arrive, until the client's
 * share of memory is full.
 *
 * When its connection ends, for whatever reason, a last batch closes its file at the last commit
 * (J3). The connection is held until then. */
#ifndef SERVER_FILE_CLIENT_H
#define SERVER_FILE_CLIENT_H

#include "daemon/server/folder.h"
#include "daemon/server/recipient.h"

struct file_client;

/* Makes the client of a connection that was just admitted. It is not read until it is started. */
struct recipient file_client_new(struct folder *folder, struct connection *connection);
/* `path` is that of the one file which its greeting has asked about, or NULL. */
void file_client_start(struct file_client *client, const char *path);

/* Starts the batches that are due. The loop calls it on each turn. */
void file_clients_advance(struct folder *folder);
/* Whether none has a file open, or a request under way. */
bool file_clients_are_idle(struct folder *folder);

#endif
