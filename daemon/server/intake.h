/* The owner of a connection that speaks our protocol: from its bytes to frames, with back-pressure.
 * Messages go to the greeting until that yields a client, and all frames to the client from then
 * on.
 *
 * Small frames are read many at a time into one buffer that all connections share. A connection
 * *carries* only what it could not digest. Large payloads go straight to the store's buffers. */
#ifndef SERVER_INTAKE_H
#define SERVER_INTAKE_H

#include "daemon/server/greeting.h"

/* The intake lasts as long as the connection. greeting_new explains `token` and `file`. */
void intake_start(struct connection *connection, struct folder *folder, const char *token,
                  const char *file);

#endif
