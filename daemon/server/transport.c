#include "daemon/server/transport.h"

#include "base/os/os.h"
#include "base/text.h"

#include <assert.h>
#include <errno.h>
#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <openssl/err.h>
#include <sys/socket.h>
#include <unistd.h>

#define JOINED_LIMIT (256 * KIB)

struct transport {
    int fd;
    SSL *tls;
    struct transport_status status;
    VEC(struct buffer) parts; /* to send; it holds no memory when there are none */
    size_t sent;              /* of the first part */
};

char *transport_prepare_unix(int fd)
{
    /* A Unix socket has only the sender's buffer. */
    (void)setsockopt(fd, SOL_SOCKET, SO_SNDBUF, &(int){4 * MIB}, sizeof(int));
    pid_t pid = 0;
    (void)os_peer(fd, &pid, NULL);
    return text_format("pid %d", pid);
}

/* Buffers are left alone: Linux grows them beyond what a process may ask for, unless it asks. */
char *transport_prepare_tcp(int fd, double timeout)
{
    (void)setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    os_tcp_keep_alive(fd, MAX(1, (int)(timeout / 3)), MAX(1, (int)(timeout / 6)), 0);
    os_tcp_limit_wait(fd, timeout);
    struct sockaddr_storage name;
    socklen_t size = sizeof name;
    char host[NI_MAXHOST];
    if (getpeername(fd, (struct sockaddr *)&name, &size) != 0 ||
        getnameinfo((struct sockaddr *)&name, size, host, sizeof host, NULL, 0, NI_NUMERICHOST) !=
            0)
        return memory_string("a peer that has gone");
    return memory_string(host);
}

struct transport *transport_new(int fd, SSL *tls)
{
    return memory_copy(&(struct transport){.fd = fd, .tls = tls}, sizeof(struct transport));
}

void transport_free(struct transport *transport)
{
    assert(transport->status.unsent == 0);
    SSL_free(transport->tls);
    close(transport->fd);
    free(transport);
}

const struct transport_status *transport_status(const struct transport *transport)
{
    return &transport->status;
}

static void drop_tls(struct transport *transport)
{
    SSL_free(transport->tls);
    transport->tls = NULL;
    transport->status.wants_write = false;
}

bool transport_detect_plain(struct transport *transport)
{
    char first = 0;
    if (transport->tls == NULL || transport->status.received > 0 ||
        recv(transport->fd, &first, 1, MSG_PEEK) != 1 || first != 'H')
        return false;
    drop_tls(transport);
    return true;
}

void transport_break(struct transport *transport, const char *fault)
{
    transport->status.ended = transport->status.broken = true;
    if (transport->status.fault == NULL)
        transport->status.fault = fault;
}

static size_t plain_result(struct transport *transport, ssize_t result)
{
    if (result < 0 && errno != EAGAIN && errno != EINTR)
        transport_break(transport, strerror(errno));
    return result < 0 ? 0 : (size_t)result;
}

/* Says why the last call on the TLS stream moved nothing. */
static int tls_result(struct transport *transport)
{
    int result = SSL_get_error(transport->tls, 0);
    if (result == SSL_ERROR_ZERO_RETURN)
        transport->status.ended = true;
    else if (result == SSL_ERROR_SYSCALL)
        transport_break(transport, strerror(errno));
    else if (result != SSL_ERROR_WANT_READ && result != SSL_ERROR_WANT_WRITE)
        transport_break(transport, tls_reason());
    return result;
}

static size_t read_tls(struct transport *transport, char *bytes, size_t size)
{
    size_t done = 0;
    size_t step = 0;
    ERR_clear_error();
    while (done < size && SSL_read_ex(transport->tls, bytes + done, size - done, &step) == 1)
        done += step;
    transport->status.wants_write = done < size && tls_result(transport) == SSL_ERROR_WANT_WRITE;
    transport->status.received = BIO_number_read(SSL_get_rbio(transport->tls));
    return done;
}

size_t transport_read(struct transport *transport, void *bytes, size_t size)
{
    if (transport->status.ended)
        return 0;
    if (transport->tls != NULL)
        return read_tls(transport, bytes, size);
    ssize_t result = recv(transport->fd, bytes, size, 0);
    transport->status.ended = result == 0;
    size_t done = plain_result(transport, result);
    transport->status.received += done;
    return done;
}

static size_t write_tls(struct transport *transport, const char *bytes, size_t size)
{
    if (!SSL_is_init_finished(transport->tls)) {
        transport_break(transport, "the TLS handshake was not finished");
        return 0;
    }
    size_t done = 0;
    size_t step = 0;
    ERR_clear_error();
    while (done < size && SSL_write_ex(transport->tls, bytes + done, size - done, &step) == 1)
        done += step;
    if (done < size && tls_result(transport) != SSL_ERROR_WANT_WRITE)
        transport_break(transport, NULL);
    return done;
}

static size_t write_some(struct transport *transport, const void *bytes, size_t size)
{
    if (transport->status.broken)
        return 0;
    if (transport->tls != NULL)
        return write_tls(transport, bytes, size);
    return plain_result(transport, os_send(transport->fd, bytes, size, false));
}

void transport_queue(struct transport *transport, struct buffer part)
{
    transport->status.unsent += part.count;
    size_t count = transport->parts.count;
    if (count > 0 && transport->parts.items[count - 1].count + part.count <= JOINED_LIMIT) {
        buffer_add(&transport->parts.items[count - 1], part.items, part.count);
        free(part.items);
    } else {
        vec_push(&transport->parts, part);
    }
}

void transport_flush(struct transport *transport)
{
    while (transport->parts.count > 0) {
        struct buffer *part = transport->parts.items;
        size_t left = part->count - transport->sent;
        size_t done = write_some(transport, part->items + transport->sent, left);
        if (done < left && !transport->status.broken) {
            transport->sent += done;
            transport->status.unsent -= done;
            return;
        }
        transport->sent = 0;
        transport->status.unsent -= left;
        free(part->items);
        vec_erase(&transport->parts, 0, 1);
    }
    vec_free(&transport->parts);
}

void transport_shut_down(struct transport *transport)
{
    if (transport->tls != NULL && !transport->status.broken)
        (void)SSL_shutdown(transport->tls);
    drop_tls(transport);
    (void)shutdown(transport->fd, SHUT_WR);
}
