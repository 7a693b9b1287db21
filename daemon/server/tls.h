/* How the daemon sets up OpenSSL. transport.c moves the bytes. */
#ifndef SERVER_TLS_H
#define SERVER_TLS_H

#include "base/error.h"
#include "proto/tls_error.h"

#include <openssl/ssl.h>
#include <stdbool.h>

/* Whatever the result, the caller calls SSL_CTX_free. */
int tls_load(const char *cert, const char *key, SSL_CTX **context, struct error *err);
/* The server's side of a new stream on a socket. `read_ahead` trades memory for speed. */
SSL *tls_accept(SSL_CTX *context, int fd, bool read_ahead);

#endif
