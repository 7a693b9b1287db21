/* What one client has in the store's hands, and the limits that keep its memory bounded. A client
 * that meets one of them is not refused: it is not read until there is room. */
#ifndef SERVER_QUOTA_H
#define SERVER_QUOTA_H

#include "daemon/server/connection.h"
#include "proto/frame.h"

/* What a request takes from its submission until its answer. */
struct cost {
    enum account account; /* ACCOUNT_BODIES or ACCOUNT_BACKLOG */
    size_t bytes;
    size_t promised; /* the most payload that its reply can have */
    bool message;    /* and not a commit */
};

/* Release it with free(). */
struct quota *quota_new(struct connection *connection);
/* Whether the client may begin a request of this frame. */
bool quota_allows(const struct quota *quota, const struct frame *frame);
/* A charge also holds the connection, until its refund. */
void quota_charge(struct quota *quota, const struct cost *cost);
void quota_refund(struct quota *quota, const struct cost *cost);

#endif
