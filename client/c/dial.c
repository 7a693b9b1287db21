#include "client/c/dial.h"

#include "base/clock.h"
#include "base/memory.h"
#include "base/os/os.h"
#include "base/text.h"
#include "proto/owner.h"
#include "proto/tls_error.h"

#include <fcntl.h>
#include <netinet/tcp.h>
#include <openssl/err.h>
#include <openssl/x509v3.h>
#include <unistd.h>

#define UNANSWERED_TRIES 3

static void set_option(int fd, int level, int name, int value)
{
    (void)setsockopt(fd, level, name, &value, sizeof value);
}

/* Closes `fd`, keeping errno. */
static int give_up(int fd)
{
    int cause = errno;
    close(fd);
    errno = cause;
    return -1;
}

/* It connects while still blocking, since a full backlog would otherwise look like a refusal. */
static int dial_unix(const char *path, double timeout)
{
    int fd = os_socket(AF_UNIX, true);
    if (fd < 0)
        return -1;
    struct timeval limit = {.tv_sec = (time_t)timeout + 1};
    (void)setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &limit, sizeof limit);
    set_option(fd, SOL_SOCKET, SO_SNDBUF, 4 * MIB);
    if (OS_RETRY(os_connect_unix(fd, path)) != 0 || fcntl(fd, F_SETFL, O_NONBLOCK) != 0)
        return give_up(fd);
    return fd;
}

static int dial_tcp(const struct addrinfo *peer, double timeout)
{
    int fd = os_socket(peer->ai_family, false);
    if (fd < 0)
        return -1;
    set_option(fd, IPPROTO_TCP, TCP_NODELAY, 1);
    /* Keepalives notice a dead network after 25 s, but only while nothing waits to be sent. */
    os_tcp_keep_alive(fd, 10, 5, UNANSWERED_TRIES);
    if (connect(fd, peer->ai_addr, peer->ai_addrlen) != 0 && errno != EINPROGRESS)
        return give_up(fd);
    int cause = ETIMEDOUT;
    if (clock_poll(fd, POLLOUT, timeout) != 0)
        (void)getsockopt(fd, SOL_SOCKET, SO_ERROR, &cause, &(socklen_t){sizeof cause});
    os_tcp_limit_backoff(fd, 10);
    errno = cause;
    return cause == 0 ? fd : give_up(fd);
}

bool dial_has_vanished(int fd, double seconds)
{
    return os_tcp_is_silent(fd, UNANSWERED_TRIES, seconds);
}

static int no_answer(int cause, struct error *err)
{
    if (cause == ENOENT)
        return error_set(err, ERROR_UNAVAILABLE, "no daemon answers");
    return error_set(err, ERROR_UNAVAILABLE, "no daemon answers (%s)", strerror(cause));
}

int dial_store(const struct runtime_entry *entry, double timeout, int *fd, struct error *err)
{
    int cause = ENOENT;
    for (enum owner_route route = 0; route < ROUTE_COUNT; route++) {
        char *path = owner_socket(entry, route);
        if (path == NULL)
            continue;
        *fd = dial_unix(path, timeout);
        if (*fd < 0 && cause == ENOENT)
            cause = errno;
        free(path);
        if (*fd >= 0 && owner_is_peer(entry, *fd))
            return 0;
        if (*fd >= 0)
            close(*fd);
    }
    *fd = -1;
    return no_answer(cause, err);
}

int dial_socket(const struct address *address, double timeout, int *fd, struct error *err)
{
    struct addrinfo *found = NULL;
    *fd = -1;
    if (address->kind == ADDRESS_UNIX)
        *fd = dial_unix(address->name, timeout);
    else if (address_resolve(address, &found, err) != 0)
        return -1;
    for (const struct addrinfo *peer = found; peer != NULL && *fd < 0; peer = peer->ai_next)
        *fd = dial_tcp(peer, timeout);
    if (*fd < 0)
        no_answer(errno, err);
    if (found != NULL)
        freeaddrinfo(found);
    return *fd < 0 ? -1 : 0;
}

static bool expect_host(SSL *tls, const char *host)
{
    char *address = text_format("%.*s", (int)strcspn(host, "%"), host); /* without its zone */
    bool is_address = X509_VERIFY_PARAM_set1_ip_asc(SSL_get0_param(tls), address) == 1;
    free(address);
    if (is_address)
        return true;
    SSL_set_hostflags(tls, X509_CHECK_FLAG_NO_PARTIAL_WILDCARDS);
    return SSL_set1_host(tls, host) == 1 && SSL_set_tlsext_host_name(tls, host) == 1;
}

int dial_tls(const char *host, const char *cafile, SSL **tls, struct error *err)
{
    ERR_clear_error();
    SSL_CTX *context = SSL_CTX_new(TLS_client_method());
    if (context == NULL)
        return error_set(err, ERROR_REFUSED, "cannot set up TLS: %s", tls_reason());
    SSL_CTX_set_min_proto_version(context, TLS1_2_VERSION);
    SSL_CTX_set_verify(context, SSL_VERIFY_PEER, NULL);
    int loaded = cafile != NULL ? SSL_CTX_load_verify_file(context, cafile)
                                : SSL_CTX_set_default_verify_paths(context);
    *tls = loaded == 1 ? SSL_new(context) : NULL;
    SSL_CTX_free(context);
    if (loaded != 1)
        return error_set(err, ERROR_USAGE, "cannot read certificates in PEM form from %s: %s",
                         cafile != NULL ? cafile : "the system", tls_reason());
    if (*tls == NULL || !expect_host(*tls, host)) {
        SSL_free(*tls);
        *tls = NULL;
        return error_set(err, ERROR_REFUSED, "cannot set up TLS: %s", tls_reason());
    }
    SSL_set_bio(*tls, BIO_new(BIO_s_mem()), BIO_new(BIO_s_mem()));
    SSL_set_connect_state(*tls);
    return 0;
}

int dial_tls_failure(const SSL *tls, struct error *err)
{
    const char *reason = tls_reason();
    long verdict = SSL_get_verify_result(tls);
    if (verdict != X509_V_OK)
        return error_set(err, ERROR_DENIED,
                         "the daemon's certificate is not accepted: %s. Check the host name, and "
                         "give the certificate that signed it as the CA file",
                         X509_verify_cert_error_string(verdict));
    return error_set(err, ERROR_DENIED,
                     "the TLS handshake failed: %s. If that port is not encrypted, use tcp://",
                     reason);
}
