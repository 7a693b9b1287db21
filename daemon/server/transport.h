/* A socket that never blocks, with or without TLS. */
#ifndef SERVER_TRANSPORT_H
#define SERVER_TRANSPORT_H

#include "base/error.h"

#include <openssl/types.h>
#include <stdbool.h>
#include <stdint.h>

struct transport {
    int fd;
    SSL *tls;
    uint64_t received;  /* from the socket, so with the handshake */
    bool wants_write;   /* a read can go on only once the socket is writable */
    bool ended, broken; /* nothing more can be read; nor written */
    const char *fault;  /* why, unless the peer merely closed the stream */
};

/* The caller calls SSL_CTX_free. */
int transport_tls_context(const char *cert, const char *key, SSL_CTX **context, struct error *err);

/* Each of these tunes a new connection. A TCP peer that answers nothing for `timeout` seconds
 * breaks it. `read_ahead` trades memory for speed. */
void transport_tune_unix(struct transport *transport);
void transport_tune_tcp(struct transport *transport, double timeout);
void transport_start_tls(struct transport *transport, SSL_CTX *context, bool read_ahead);
/* If the peer of a TLS port has begun a plain frame, goes on without TLS and returns true. */
bool transport_detect_plain(struct transport *transport);

/* Both return how many bytes they moved. Fewer than `size` means that the socket has no more for
 * now, or else that `ended` or `broken` is set. */
size_t transport_read(struct transport *transport, void *bytes, size_t size);
size_t transport_write(struct transport *transport, const void *bytes, size_t size);

/* Ends our side of the stream. Reads then give raw bytes, fit only to be dropped. */
void transport_shut_down(struct transport *transport);
void transport_close(struct transport *transport);

#endif
