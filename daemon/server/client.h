/* A greeted client of a file, and its requests: those that the server answers, and the server's
 * part in those that the store answers.
 *
 * Requests are submitted in the order of their arrival, and most do not wait for one another. One
 * on which later ones depend, because it may change the epoch or is the last, is a *barrier*:
 * nothing more is read until it is answered. So is one that they could overtake during its trials
 * (api/trials.h). A `read` is *parked* until there is memory for its reply. Once it has ended,
 * nothing is submitted, and what was submitted is still answered. */
#ifndef SERVER_CLIENT_H
#define SERVER_CLIENT_H

#include "daemon/server/recipient.h"
#include "daemon/server/served.h"

/* Makes the client of a connection that was just admitted. It starts behind a barrier. */
struct client *client_new(struct connection *connection, uint64_t id, enum language language);
/* Gives it its file, whose store is open, and ends any older connection to that with the same id.
 */
void client_join(struct client *client, struct served *served, const char *name, bool observer);
/* Lifts the barrier. */
void client_start(struct client *client, uint64_t epoch);
/* Its intake ends and frees it through this. */
struct recipient client_recipient(struct client *client);

#endif
