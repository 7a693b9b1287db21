/* Sockets and TLS sessions, set up for a link. */
#ifndef CLIENT_DIAL_H
#define CLIENT_DIAL_H

#include "proto/address.h"

#include <openssl/ssl.h>

/* Gives a connected, non-blocking socket. */
int dial_socket(const struct address *address, double timeout, int *fd, struct error *err);

/* Gives a session over two memory BIOs, before its handshake, that accepts only a certificate for
 * `host`. With a NULL `cafile` it trusts what the system trusts. */
int dial_tls(const char *host, const char *cafile, SSL **tls, struct error *err);
/* Explains why a handshake failed, and returns -1. */
int dial_tls_failure(const SSL *tls, struct error *err);

#endif
