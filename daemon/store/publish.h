/* The commit thread's half of a publish (I3): when to build a header, and the switch to it. */
#ifndef STORE_PUBLISH_H
#define STORE_PUBLISH_H

#include "daemon/store/state.h"

/* When the next publish is due, or INFINITY. */
double publish_due_at(struct store *store);
/* After a group: switches to a header that it recorded, answers the requests that waited for one,
 * and starts the next if it is due. */
void publish_advance(struct store *store);
/* Without threads: makes the file show every commit, or says why it cannot. */
int publish_now(struct store *store, struct error *err);
/* Sets room aside for the next header, so that a full disk can still show what it holds. */
void publish_take_spare(struct store *store);
/* If the header would keep the file from being cut, asks for another lower down, and is true. */
bool publish_move_down(struct store *store);
/* Gives all free space back to the file system, and says how many bytes that is. */
int publish_trim(struct store *store, uint64_t *freed, struct error *err);
/* Adds a line to `notices` for whatever holds publishes or the reuse of space back. */
void publish_explain(struct store *store, json_t *notices);

#endif
