/* The core of libh5writer, which h5writerctl uses too: requests in flight, their replies, and
 * resending after a lost connection. Replies are read only from within these calls. */
#ifndef CLIENT_CLIENT_H
#define CLIENT_CLIENT_H

#include "client/c/h5writer.h"
#include "client/c/peer.h"

#define WINDOW_REQUESTS 4096
#define WINDOW_BYTES (64 * MIB)

struct request {
    /* Writes the request to the store's link. It is called again after each reconnect. */
    void (*send)(h5writer *store, const struct request *request);
    json_t *message; /* for a request that is one */
    /* If set, nobody waits for it: the store frees it, and keeps its failure for client_drain. */
    bool detached;
    uint64_t held_bytes; /* counted against the window */
    uint64_t chunk;      /* what the ack said */

    uint64_t id;
    bool sent;
    bool done;
    json_t *reply;
    struct error error;
};

struct h5writer {
    struct peer peer;
    struct link *link;    /* NULL while there is no connection */
    uint64_t connections; /* how many there have been */
    bool reconnects;
    bool stopped;         /* the daemon said that it was told to stop */
    bool gave_up;         /* requests were failed for want of a daemon, which has not come back */
    double stalled_since; /* the first loss since the last reply, or 0 */
    double polled_at;

    struct request *window[WINDOW_REQUESTS]; /* those without a reply, by id */
    uint64_t floor, next_id;
    uint64_t held_bytes;
    struct error deferred; /* the first failure of a detached request */
    uint64_t deferred_count;

    uint64_t streams; /* how many have begun */
    VEC(struct h5writer_dataset *) datasets;
    h5writer_options callbacks; /* only the callbacks and their context are set */
    json_t *notices;            /* those already passed on, as keys */
};

int client_open(const struct peer_options *options, const h5writer_options *callbacks,
                h5writer **store, struct error *err);
/* Says goodbye, unless the daemon has gone, and frees the store whatever the result. */
int client_close(h5writer *store, struct error *err);
/* Hangs up without a word. No request may be open. */
void client_free(h5writer *store);

/* Sends a request as soon as the window has room. Any failure becomes the request's own. */
void client_send(h5writer *store, struct request *request);
/* The same for a message, whose reference it takes over. Follow with client_reply. */
void client_send_message(h5writer *store, struct request *request, json_t *message);
int client_wait(h5writer *store, struct request *request, struct error *err);
/* Waits for the reply to a message. The caller releases `*reply`; `reply` may be NULL. */
int client_reply(h5writer *store, struct request *request, json_t **reply, struct error *err);
/* client_send_message and client_reply in one. */
int client_call(h5writer *store, json_t *message, json_t **reply, struct error *err);

/* Sends what has gathered and handles the replies that have come, without waiting for more. */
void client_poll(h5writer *store);
/* Makes sure that there is a link. */
int client_connect(h5writer *store, struct error *err);
/* Hands over the failure of detached requests, if there is one. client_drain first waits for all
 * requests. */
int client_take_deferred(h5writer *store, struct error *err);
int client_drain(h5writer *store, struct error *err);

/* Turns 0 or -1 into a public function's result, and moves the message to h5writer_error. */
h5writer_result client_result(int result, struct error *err);

#endif
