/* The bytes that a connection has yet to send. Empty when zeroed, and holds no memory then. */
#ifndef SERVER_OUTBOX_H
#define SERVER_OUTBOX_H

#include "base/memory.h"
#include "daemon/server/transport.h"

struct outbox {
    VEC(struct buffer) parts;
    size_t sent; /* of the first part */
    size_t size; /* in all, without what was sent */
};

/* Takes over `part`. Small parts are joined, so that they leave in one write. */
void outbox_add(struct outbox *outbox, struct buffer part);
/* Sends what the socket takes, or drops everything if it is broken. */
void outbox_send(struct outbox *outbox, struct transport *transport);

#endif
