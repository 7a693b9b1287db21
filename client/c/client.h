/* The core of libh5writer, which h5writerctl uses too: requests in flight, their replies, and
 * sending them again after a lost connection. It has no thread and no event loop. Replies are read
 * only from within these calls, which one thread makes at a time.
 *
 * A client is connected or it is not. When it loses its connection, an observer fails its open
 * requests. A producer keeps them, and connects again when it next has to wait, until its timeout.
 *
 * Each request has a serial, its id, and stays in the window until it has its result. The floor is
 * the lowest serial without one. After connecting again the client sends the whole window, in
 * order and under the same serials. That is safe because the daemon applies a serial once, and
 * keeps the results from the floor on (I5). A request that went out and gets no reply fails with
 * ERROR_UNKNOWN, unless the daemon has said that it was not applied.
 *
 * Below this file, peer.h reaches and greets the daemon, and channel.h carries frames. Above it lie
 * the functions of h5writer.h, in store.c, chunks.c, define.c, put.c, stream.c and read.c. */
#ifndef CLIENT_CLIENT_H
#define CLIENT_CLIENT_H

#include "client/c/h5writer.h"
#include "client/c/peer.h"

/* The caller zeroes one and sets the first part, and keeps it in place until it is done. */
struct client_request {
    /* Writes the request to a channel. It is called again for each new connection. */
    void (*send)(const struct client_request *request, struct channel *channel, uint64_t floor);
    json_t *message;     /* for a request that is one */
    uint64_t held_bytes; /* counted against the window */
    uint64_t chunk;      /* of a commit; its ack overwrites this */
    void *payload;       /* receives that of the reply, which must have exactly this size */
    size_t payload_size;

    /* The client sets these. */
    uint64_t id;
    bool detached; /* it came through client_submit */
    bool sent;
    bool done;
    json_t *reply;
    struct error error;
};

/* Connects and greets. Of `callbacks` it uses only the functions and their context. */
int client_open(const struct peer_options *options, const h5writer_options *callbacks,
                h5writer **store, struct error *err);
/* Says goodbye, unless the daemon has gone, and frees the store whatever the result. */
int client_close(h5writer *store, struct error *err);
/* Hangs up without a word. No request may be open. */
void client_free(h5writer *store);

const struct peer *client_peer(const h5writer *store);
/* peer_require_revision. */
int client_require_revision(h5writer *store, const char *feature, struct error *err);
/* Whether the daemon has said that it was told to stop. */
bool client_saw_stop(const h5writer *store);
/* Passes a notice of our own to the user. */
void client_notify(const h5writer *store, const char *text);
/* True the first time that it is asked about a topic, if the user listens to notices at all. */
bool client_may_notify(h5writer *store, const char *topic);
/* Passes on no further notices. */
void client_mute(h5writer *store);
/* How many datasets the client has. */
size_t client_dataset_count(const h5writer *store);
/* Takes over a dataset, and returns the client's only one with that id, which lasts as it does. */
h5writer_dataset *client_keep_dataset(h5writer *store, h5writer_dataset *dataset);

/* Sends a request as soon as the window has room. Any failure becomes the request's own. */
void client_send(h5writer *store, struct client_request *request);
/* The same for a request that nobody waits for, which lies at the start of an allocation. The
 * client frees it, and keeps its failure for client_take_deferred. Small ones gather briefly. */
void client_submit(h5writer *store, struct client_request *request);
/* Sends a message, whose reference it takes over. Set any `payload` next, and follow with
 * client_reply. */
void client_send_message(h5writer *store, struct client_request *request, json_t *message);
/* Waits until a request is done, and hands over its error. The caller releases its reply. */
int client_wait(h5writer *store, struct client_request *request, struct error *err);
/* Waits for the reply to a message. The caller releases `*reply`; `reply` may be NULL. */
int client_reply(h5writer *store, struct client_request *request, json_t **reply,
                 struct error *err);
/* client_send_message and client_reply in one. */
int client_call(h5writer *store, json_t *message, json_t **reply, struct error *err);

/* The same for a reply that may take any time. The timeout then applies to pings in between. */
int client_call_patiently(h5writer *store, json_t *message, json_t **reply, struct error *err);
/* client_poll, with a ping if there has been none for a second. */
void client_keep_alive(h5writer *store);

/* Sends what has gathered and handles the replies that have come, without waiting for more. */
void client_poll(h5writer *store);
/* Hands over the failure of detached requests, if there is one. client_drain first waits for all
 * requests. */
int client_take_deferred(h5writer *store, struct error *err);
int client_drain(h5writer *store, struct error *err);

/* Pieces that the client does not keep, so that they last only as long as their connection. */
struct client_upload {
    uint64_t id;
    uint64_t connection;
};

/* Connects first, if need be. */
int client_begin_upload(h5writer *store, struct client_upload *upload, struct error *err);
/* Where to send the upload's pieces, or NULL once its connection is lost. */
struct channel *client_upload_channel(const h5writer *store, struct client_upload upload);

#endif
