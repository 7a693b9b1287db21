/* One connection to a daemon, which carries frames.
 *
 * Sending never fails by itself. A channel that breaks swallows what follows, and channel_receive
 * reports the break after the replies that came before it. While a send is blocked the channel goes
 * on reading, so neither side can wait for the other. */
#ifndef CLIENT_CHANNEL_H
#define CLIENT_CHANNEL_H

#include "proto/address.h"
#include "proto/frame.h"
#include "proto/runtime.h"

struct channel;

struct reply {
    uint64_t id;
    json_t *message;     /* the caller's to release; NULL for an ack */
    uint64_t chunk;      /* of an ack */
    const char *payload; /* checked against its hash; it lasts until the channel's next call */
    size_t payload_size;
};

/* `timeout` bounds each wait for the peer, until channel_set_timeout changes it. */
int channel_open(const struct address *address, const char *cafile, double timeout,
                 struct channel **channel, struct error *err);
/* The same, to the local daemon of a store. */
int channel_open_store(const struct runtime_entry *entry, double timeout, struct channel **channel,
                       struct error *err);
void channel_set_timeout(struct channel *channel, double timeout);
void channel_close(struct channel *channel);

/* Add a frame to this buffer, then pass its payload, if any, to channel_send. Small frames gather
 * there until channel_flush, or until they are many. */
struct buffer *channel_output(struct channel *channel);
void channel_send(struct channel *channel, const void *payload, size_t size);
/* Sends what has gathered. */
void channel_flush(struct channel *channel);
/* Takes in what has arrived, without waiting. */
void channel_poll(struct channel *channel);
/* Sends what has gathered, and waits at most so long for more to arrive or for the connection to
 * end. False if neither did. */
bool channel_await(struct channel *channel, double seconds);

/* Returns 1 with a reply, or 0 if there is none at hand and `wait` is false. Fails with
 * ERROR_UNAVAILABLE if the connection is lost, and ERROR_UNKNOWN if the time ran out. */
int channel_receive(struct channel *channel, bool wait, struct reply *reply, struct error *err);

#endif
