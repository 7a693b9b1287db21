/* One connection to a daemon, which carries frames.
 *
 * Sending never fails by itself. A link that breaks swallows what follows, and link_receive
 * reports the break after the replies that came before it. While a send is blocked the link goes
 * on reading, so neither side can wait for the other. */
#ifndef CLIENT_LINK_H
#define CLIENT_LINK_H

#include "proto/address.h"
#include "proto/frame.h"
#include "proto/runtime.h"

struct link;

struct reply {
    uint64_t id;
    json_t *message; /* the caller's to release; NULL for an ack */
    uint64_t chunk;  /* of an ack */
};

/* `timeout` bounds each wait for the peer, until link_set_timeout changes it. */
int link_open(const struct address *address, const char *cafile, double timeout, struct link **link,
              struct error *err);
/* The same, to the local daemon of a store. */
int link_open_store(const struct runtime_entry *entry, double timeout, struct link **link,
                    struct error *err);
void link_set_timeout(struct link *link, double timeout);
void link_close(struct link *link);

/* Add a frame to this buffer, then pass its payload, if any, to link_send. Small frames gather
 * there until link_flush, or until they are many. */
struct buffer *link_output(struct link *link);
void link_send(struct link *link, const void *payload, size_t size);
/* Sends what has gathered. */
void link_flush(struct link *link);
/* Takes in what has arrived, without waiting. */
void link_poll(struct link *link);

/* Returns 1 with a reply, or 0 if there is none at hand and `wait` is false. Fails with
 * ERROR_UNAVAILABLE if the connection is lost, and ERROR_UNKNOWN if the time ran out. */
int link_receive(struct link *link, bool wait, struct reply *reply, struct error *err);
/* Waits until link_poll would find something, or the time is up. */
void link_idle(struct link *link, double seconds);

#endif
