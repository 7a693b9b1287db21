/* OpenSSL's errors, for both ends of a connection. */
#ifndef PROTO_TLS_ERROR_H
#define PROTO_TLS_ERROR_H

/* Why the last call of OpenSSL failed. It empties OpenSSL's queue of errors. */
const char *tls_reason(void);

#endif
