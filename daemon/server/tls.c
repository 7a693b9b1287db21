#include "daemon/server/tls.h"

#include "base/memory.h"

#include <openssl/err.h>

int tls_load(const char *cert, const char *key, SSL_CTX **context, struct error *err)
{
    SSL_CTX *tls = *context = SSL_CTX_new(TLS_server_method());
    if (tls == NULL)
        return error_set(err, ERROR_REFUSED, "cannot set up TLS: %s", tls_reason());
    SSL_CTX_set_min_proto_version(tls, TLS1_2_VERSION);
    /* Frames carry their sizes, so a stream that is cut short is noticed without TLS's help. */
    SSL_CTX_set_options(tls, SSL_OP_NO_RENEGOTIATION | SSL_OP_IGNORE_UNEXPECTED_EOF |
                                 SSL_OP_NO_TICKET | SSL_OP_CIPHER_SERVER_PREFERENCE |
                                 SSL_OP_PRIORITIZE_CHACHA);
    SSL_CTX_set_mode(tls, SSL_MODE_ENABLE_PARTIAL_WRITE | SSL_MODE_ACCEPT_MOVING_WRITE_BUFFER |
                              SSL_MODE_RELEASE_BUFFERS);
    SSL_CTX_set_session_cache_mode(tls, SSL_SESS_CACHE_OFF);
    SSL_CTX_set_num_tickets(tls, 0);
    SSL_CTX_set_ciphersuites(
        tls, "TLS_AES_128_GCM_SHA256:TLS_AES_256_GCM_SHA384:TLS_CHACHA20_POLY1305_SHA256");
    static char no_passphrase[] = ""; /* or OpenSSL would ask for one on the terminal */
    SSL_CTX_set_default_passwd_cb_userdata(tls, no_passphrase);

    if (SSL_CTX_use_certificate_chain_file(tls, cert) != 1)
        return error_set(err, ERROR_USAGE, "%s: %s. --tls-cert needs a certificate in PEM format",
                         cert, tls_reason());
    if (SSL_CTX_use_PrivateKey_file(tls, key, SSL_FILETYPE_PEM) != 1 ||
        SSL_CTX_check_private_key(tls) != 1)
        return error_set(err, ERROR_USAGE,
                         "%s: %s. --tls-key needs the key of %s, in PEM format and without a "
                         "passphrase",
                         key, tls_reason(), cert);
    return 0;
}

SSL *tls_accept(SSL_CTX *context, int fd, bool read_ahead)
{
    SSL *tls = SSL_new(context);
    if (tls == NULL || SSL_set_fd(tls, fd) != 1)
        memory_exhausted();
    SSL_set_accept_state(tls);
    if (read_ahead) {
        /* Four records. More is slower: OpenSSL 3.0 moves what is left after each record. */
        SSL_set_read_ahead(tls, 1);
        SSL_set_default_read_buffer_len(tls, 66 * KIB);
    }
    return tls;
}
