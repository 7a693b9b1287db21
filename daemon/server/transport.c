#include "daemon/server/transport.h"

#include "base/memory.h"

#include <errno.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <openssl/err.h>
#include <openssl/ssl.h>
#include <sys/socket.h>
#include <unistd.h>

/* The first of the errors that OpenSSL has queued is the most precise. */
static const char *tls_reason(void)
{
    unsigned long code = ERR_peek_error();
    const char *reason =
        ERR_SYSTEM_ERROR(code) ? strerror(ERR_GET_REASON(code)) : ERR_reason_error_string(code);
    ERR_clear_error();
    return reason != NULL ? reason : "TLS failed";
}

int transport_tls_context(const char *cert, const char *key, SSL_CTX **context, struct error *err)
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

static void set_option(const struct transport *transport, int level, int name, int value)
{
    (void)setsockopt(transport->fd, level, name, &value, sizeof value);
}

void transport_tune_unix(struct transport *transport)
{
    /* A Unix socket has only the sender's buffer. */
    set_option(transport, SOL_SOCKET, SO_SNDBUF, (int)(4 * MIB));
}

/* Buffers are left alone: Linux grows them beyond what a process may ask for, unless it asks. */
void transport_tune_tcp(struct transport *transport, double timeout)
{
    set_option(transport, IPPROTO_TCP, TCP_NODELAY, 1);
    set_option(transport, SOL_SOCKET, SO_KEEPALIVE, 1);
    set_option(transport, IPPROTO_TCP, TCP_KEEPIDLE, MAX(1, (int)(timeout / 3)));
    set_option(transport, IPPROTO_TCP, TCP_KEEPINTVL, MAX(1, (int)(timeout / 6)));
    set_option(transport, IPPROTO_TCP, TCP_USER_TIMEOUT, (int)(timeout * 1000));
}

void transport_start_tls(struct transport *transport, SSL_CTX *context, bool read_ahead)
{
    transport->tls = SSL_new(context);
    if (transport->tls == NULL || SSL_set_fd(transport->tls, transport->fd) != 1)
        memory_exhausted();
    SSL_set_accept_state(transport->tls);
    if (read_ahead) {
        /* Four records. More is slower: OpenSSL 3.0 moves what is left after each record. */
        SSL_set_read_ahead(transport->tls, 1);
        SSL_set_default_read_buffer_len(transport->tls, 66 * KIB);
    }
}

static void drop_tls(struct transport *transport)
{
    SSL_free(transport->tls);
    transport->tls = NULL;
    transport->wants_write = false;
}

bool transport_detect_plain(struct transport *transport)
{
    char first = 0;
    if (transport->tls == NULL || transport->received > 0 ||
        recv(transport->fd, &first, 1, MSG_PEEK) != 1 || first != 'H')
        return false;
    drop_tls(transport);
    return true;
}

static void fail(struct transport *transport, const char *fault)
{
    transport->ended = transport->broken = true;
    if (transport->fault == NULL)
        transport->fault = fault;
}

static size_t plain_result(struct transport *transport, ssize_t result)
{
    if (result < 0 && errno != EAGAIN && errno != EINTR)
        fail(transport, strerror(errno));
    return result < 0 ? 0 : (size_t)result;
}

/* Says why the last call on the TLS stream moved nothing. */
static int tls_result(struct transport *transport)
{
    int result = SSL_get_error(transport->tls, 0);
    if (result == SSL_ERROR_ZERO_RETURN)
        transport->ended = true;
    else if (result == SSL_ERROR_SYSCALL)
        fail(transport, strerror(errno));
    else if (result != SSL_ERROR_WANT_READ && result != SSL_ERROR_WANT_WRITE)
        fail(transport, tls_reason());
    return result;
}

static size_t read_tls(struct transport *transport, char *bytes, size_t size)
{
    size_t done = 0;
    size_t step = 0;
    ERR_clear_error();
    while (done < size && SSL_read_ex(transport->tls, bytes + done, size - done, &step) == 1)
        done += step;
    transport->wants_write = done < size && tls_result(transport) == SSL_ERROR_WANT_WRITE;
    transport->received = BIO_number_read(SSL_get_rbio(transport->tls));
    return done;
}

size_t transport_read(struct transport *transport, void *bytes, size_t size)
{
    if (transport->ended)
        return 0;
    if (transport->tls != NULL)
        return read_tls(transport, bytes, size);
    ssize_t result = recv(transport->fd, bytes, size, 0);
    transport->ended = result == 0;
    size_t done = plain_result(transport, result);
    transport->received += done;
    return done;
}

static size_t write_tls(struct transport *transport, const char *bytes, size_t size)
{
    if (!SSL_is_init_finished(transport->tls)) {
        fail(transport, "the TLS handshake was not finished");
        return 0;
    }
    size_t done = 0;
    size_t step = 0;
    ERR_clear_error();
    while (done < size && SSL_write_ex(transport->tls, bytes + done, size - done, &step) == 1)
        done += step;
    if (done < size && tls_result(transport) != SSL_ERROR_WANT_WRITE)
        fail(transport, NULL);
    return done;
}

size_t transport_write(struct transport *transport, const void *bytes, size_t size)
{
    if (transport->broken)
        return 0;
    if (transport->tls != NULL)
        return write_tls(transport, bytes, size);
    return plain_result(transport, send(transport->fd, bytes, size, MSG_NOSIGNAL));
}

void transport_shut_down(struct transport *transport)
{
    if (transport->tls != NULL && !transport->broken)
        (void)SSL_shutdown(transport->tls);
    drop_tls(transport);
    (void)shutdown(transport->fd, SHUT_WR);
}

void transport_close(struct transport *transport)
{
    drop_tls(transport);
    close(transport->fd);
    transport->fd = -1;
}
