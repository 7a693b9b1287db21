/* A socket that never blocks, with or without TLS, and the bytes that it has yet to send.
 *
 * We call recv and send ourselves, under a uv_poll_t, and do not use a uv_stream_t. A stream
 * chooses when to read, and connection.c must choose: it gives a free buffer to the connection that
 * has waited longest, and ends each turn after 1 MiB. A stream would also need a memory BIO for
 * TLS. Speed is not a reason: the two ways receive at the same cost in CPU, within the noise of a
 * measurement, over a Unix socket and over TLS. */
#ifndef SERVER_TRANSPORT_H
#define SERVER_TRANSPORT_H

#include "base/memory.h"
#include "daemon/server/tls.h"

struct transport_status {
    uint64_t received;  /* from the socket, so with the handshake */
    size_t unsent;      /* queued bytes */
    bool wants_write;   /* a read can go on only once the socket is writable */
    bool ended, broken; /* nothing more can be read; nor written */
    const char *fault;  /* why, unless the peer merely closed the stream */
};

/* Each of these sets the options of an accepted socket, and names its peer in a text that the
 * caller frees. A TCP peer that answers nothing for `timeout` seconds breaks the connection. */
char *transport_prepare_unix(int fd);
char *transport_prepare_tcp(int fd, double timeout);

/* Takes over `fd`, and `tls` unless that is NULL. */
struct transport *transport_new(int fd, SSL *tls);
/* Closes the socket. Nothing may be unsent. */
void transport_free(struct transport *transport);
/* It stays up to date until the transport is freed. */
const struct transport_status *transport_status(const struct transport *transport);

/* If the peer of a TLS port has begun a plain frame, goes on without TLS and returns true. */
bool transport_detect_plain(struct transport *transport);
/* Fewer than `size` bytes mean that the socket has no more for now, or that it has ended. */
size_t transport_read(struct transport *transport, void *bytes, size_t size);

/* Takes over `part`. Small parts are joined, so that they leave in one write. */
void transport_queue(struct transport *transport, struct buffer part);
/* Sends what the socket takes, or drops everything if it is broken. */
void transport_flush(struct transport *transport);

/* Ends our side of the stream. Reads then give raw bytes, fit only to be dropped. */
void transport_shut_down(struct transport *transport);
/* Makes it ended and broken. `fault` may be NULL, and only the first one is kept. */
void transport_break(struct transport *transport, const char *fault);

#endif
