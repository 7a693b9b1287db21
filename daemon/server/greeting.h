/* From a peer to a client: "Greeting" in docs/protocol.md. A TCP peer learns nothing about the
 * store until it has proved that it knows the token. */
#ifndef SERVER_GREETING_H
#define SERVER_GREETING_H

#include "daemon/server/client.h"
#include "daemon/server/file_client.h"

/* `token` is what the peer must know, or NULL on a Unix socket. `file` is the name of the store to
 * whose own socket it came, or NULL. */
struct greeting *greeting_new(struct connection *connection, struct folder *folder,
                              const char *token, const char *file);
/* For when the connection ends, which ends its visit to a store; and for when it closes. */
void greeting_end(struct greeting *greeting);
void greeting_free(struct greeting *greeting);
/* Answers a message that has an "op", or fails the connection. Returns nobody until the peer is
 * admitted, and then the new client, which is the caller's. The welcome may follow later. */
struct recipient greeting_hear(struct greeting *greeting, uint64_t id, json_t *message);

#endif
