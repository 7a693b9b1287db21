/* A greeted client of a file, and its requests: those that the server answers, and the server's
 * part in those that the store answers.
 *
 * Requests are submitted in the order of their arrival, and most do not wait for one another. One
 * on which later ones depend, because it may change the epoch or is the last, is a *barrier*:
 * nothing more is read until it is answered. So is one that they could overtake during its trials
 * (api/trials.h). A `read` is *parked* until there is memory for its reply. After client_end
 * nothing is submitted, and what was submitted is still answered. */
#ifndef SERVER_CLIENT_H
#define SERVER_CLIENT_H

#include "daemon/server/served.h"

/* Makes the client of a connection that was just admitted, and ends any older connection with the
 * same `id`. It starts behind a barrier, which client_start lifts. */
struct client *client_new(struct connection *connection, struct served *served, uint64_t id,
                          const char *name, bool observer);
void client_start(struct client *client, uint64_t epoch);
/* Gives up its uploads, its claims and its parked request, as its connection ends. */
void client_end(struct client *client);
/* For when its connection closes. */
void client_free(struct client *client);

struct uploads *client_uploads(const struct client *client); /* until client_end */
/* Submits a parked request if it can, and says why the client must not be read, if so. */
enum pause client_advance(struct client *client);
/* Whether it may begin a request of this frame. */
bool client_has_room(const struct client *client, const struct frame *frame);
void client_count_back_pressure(struct client *client, double seconds);
/* Takes away its claims if it has been silent for over `timeout` seconds. */
void client_check_silence(struct client *client, double timeout);

/* These begin a request. The first takes over a message that has an "op", and takes about `memory`
 * bytes beyond those of its text. The second takes over the commit's parts. */
void client_message(struct client *client, const struct frame *frame, json_t *message,
                    size_t memory);
void client_commit(struct client *client, const struct frame *frame, const struct commit *commit);

#endif
