#include "client/c/link.h"

#include "base/clock.h"
#include "base/os/os.h"
#include "client/c/dial.h"

#include <openssl/err.h>
#include <unistd.h>

/* Large enough to make a system call cheap, and small enough to stay in the CPU's cache. */
#define BATCH_SIZE (256 * KIB)
/* A payload of this size is sent from where it lies. */
#define COPY_LIMIT (32 * KIB)
#define READ_SIZE (64 * KIB)
#define CONNECT_SECONDS 30.0
#define VANISHED_SECONDS 60.0
#define CHECK_SECONDS 1.0

struct link {
    int fd;
    SSL *tls; /* a filter between memory BIOs, so that all I/O is ours and raises no SIGPIPE */
    double timeout;
    struct buffer output;
    struct buffer input;
    size_t parsed; /* bytes of `input` */
    struct error broken;
};

static void mark_lost(struct link *link, const char *why)
{
    if (link->broken.code == ERROR_NONE)
        error_format(&link->broken, ERROR_UNAVAILABLE, "the connection was lost (%s)", why);
}

/* True if bytes came. It leaves decrypting for later, since a send may be reading the write BIO. */
static bool take_in(struct link *link)
{
    vec_reserve(&link->input, READ_SIZE);
    char *room = link->input.items + link->input.count;
    ssize_t size = recv(link->fd, room, READ_SIZE, 0);
    if (size > 0 && link->tls != NULL)
        BIO_write(SSL_get_rbio(link->tls), room, (int)size);
    else if (size > 0)
        link->input.count += (size_t)size;
    else if (size == 0 || (errno != EAGAIN && errno != EINTR))
        mark_lost(link, size == 0 ? "the daemon closed it" : strerror(errno));
    return size > 0;
}

/* Waits for input, and also for `events`. */
static void await_peer(struct link *link, short events)
{
    double deadline = clock_now() + link->timeout;
    short ready = 0;
    double left = link->timeout;
    while (left > 0 && ready == 0) {
        ready = clock_poll(link->fd, (short)(POLLIN | events), MIN(left, CHECK_SECONDS));
        left = deadline - clock_now();
        if (ready == 0 && dial_has_vanished(link->fd, VANISHED_SECONDS)) {
            mark_lost(link, "the daemon's machine no longer answers");
            return;
        }
    }
    if (ready == 0)
        error_format(&link->broken, ERROR_UNKNOWN, "the daemon has not answered for %g s",
                     link->timeout);
    else if (ready != POLLOUT)
        take_in(link);
}

static void send_raw(struct link *link, const char *bytes, size_t size, bool more)
{
    while (size > 0 && link->broken.code == ERROR_NONE) {
        ssize_t sent = os_send(link->fd, bytes, size, more);
        if (sent >= 0) {
            bytes += sent;
            size -= (size_t)sent;
        } else if (errno == EAGAIN || errno == EINTR) {
            await_peer(link, POLLOUT);
        } else {
            mark_lost(link, strerror(errno));
            while (take_in(link)) /* the daemon's last words */
                continue;
        }
    }
}

static void send_encrypted(struct link *link)
{
    char *bytes = NULL;
    long size = BIO_get_mem_data(SSL_get_wbio(link->tls), &bytes);
    send_raw(link, bytes, (size_t)size, false);
    (void)BIO_reset(SSL_get_wbio(link->tls));
}

static void transmit(struct link *link, const char *bytes, size_t size, bool more)
{
    if (link->tls == NULL) {
        send_raw(link, bytes, size, more);
        return;
    }
    for (size_t at = 0; at < size && link->broken.code == ERROR_NONE; at += BATCH_SIZE) {
        if (SSL_write(link->tls, bytes + at, (int)MIN(size - at, BATCH_SIZE)) <= 0)
            mark_lost(link, "TLS failed");
        send_encrypted(link);
    }
}

static void decrypt(struct link *link)
{
    if (link->tls == NULL || BIO_pending(SSL_get_rbio(link->tls)) == 0)
        return;
    ERR_clear_error();
    int size = 0;
    do {
        vec_reserve(&link->input, READ_SIZE);
        size = SSL_read(link->tls, link->input.items + link->input.count, READ_SIZE);
        link->input.count += (size_t)MAX(size, 0);
    } while (size > 0);
    if (SSL_get_error(link->tls, size) != SSL_ERROR_WANT_READ)
        mark_lost(link, "the TLS session ended");
}

static int shake_hands(struct link *link, struct error *err)
{
    for (;;) {
        int result = SSL_do_handshake(link->tls);
        bool failed = result != 1 && SSL_get_error(link->tls, result) != SSL_ERROR_WANT_READ;
        send_encrypted(link);
        if (result == 1)
            return 0;
        if (failed)
            return dial_tls_failure(link->tls, err);
        if (link->broken.code != ERROR_NONE)
            return error_set(err, ERROR_UNAVAILABLE, "during the TLS handshake, %s",
                             link->broken.message);
        await_peer(link, 0);
    }
}

int link_open(const struct address *address, const char *cafile, double timeout, struct link **link,
              struct error *err)
{
    struct link *made = memory_zeroed(sizeof *made);
    made->fd = -1;
    made->timeout = timeout;
    bool secure = address->kind == ADDRESS_TLS;
    if ((secure && dial_tls(address->name, cafile, &made->tls, err) != 0) ||
        dial_socket(address, MIN(timeout, CONNECT_SECONDS), &made->fd, err) != 0 ||
        (secure && shake_hands(made, err) != 0)) {
        link_close(made);
        return -1;
    }
    *link = made;
    return 0;
}

int link_open_store(const struct runtime_entry *entry, double timeout, struct link **link,
                    struct error *err)
{
    int fd = -1;
    if (dial_store(entry, MIN(timeout, CONNECT_SECONDS), &fd, err) != 0)
        return -1;
    *link = memory_copy(&(struct link){.fd = fd, .timeout = timeout}, sizeof **link);
    return 0;
}

void link_set_timeout(struct link *link, double timeout)
{
    link->timeout = timeout;
}

void link_close(struct link *link)
{
    if (link == NULL)
        return;
    if (link->fd >= 0)
        close(link->fd);
    SSL_free(link->tls);
    vec_free(&link->output);
    vec_free(&link->input);
    error_clear(&link->broken);
    free(link);
}

struct buffer *link_output(struct link *link)
{
    return &link->output;
}

void link_flush(struct link *link)
{
    transmit(link, link->output.items, link->output.count, false);
    link->output.count = 0;
}

void link_send(struct link *link, const void *payload, size_t size)
{
    if (size >= COPY_LIMIT) {
        transmit(link, link->output.items, link->output.count, true);
        link->output.count = 0;
        transmit(link, payload, size, false);
        return;
    }
    buffer_add(&link->output, payload, size);
    if (link->output.count >= BATCH_SIZE)
        link_flush(link);
}

void link_poll(struct link *link)
{
    while (take_in(link))
        continue;
}

void link_idle(struct link *link, double seconds)
{
    clock_poll(link->fd, POLLIN, seconds);
}

static int parse_reply(struct link *link, struct reply *reply, struct error *err)
{
    size_t size = link->input.count - link->parsed;
    if (size < FRAME_HEADER_SIZE)
        return 0;
    const char *header = link->input.items + link->parsed;
    const char *body = header + FRAME_HEADER_SIZE;
    struct frame frame;
    if (frame_parse(header, GIB, &frame, err) != 0)
        return -1;
    size_t frame_size = (size_t)FRAME_HEADER_SIZE + frame.body_size + frame.payload_size;
    if (size < frame_size)
        return 0;
    if (frame_check(header, &frame, err) != 0)
        return -1;
    link->parsed += frame_size;
    *reply = (struct reply){.id = frame.id};
    if (frame.kind == FRAME_ACK)
        reply->chunk = frame_parse_ack(body);
    else if (frame.kind != FRAME_MESSAGE)
        return error_set(err, ERROR_PROTOCOL, "the peer sent a frame that only clients send");
    else if (frame_parse_message(body, frame.body_size, &reply->message, err) != 0)
        return -1;
    return 1;
}

int link_receive(struct link *link, bool wait, struct reply *reply, struct error *err)
{
    for (;;) {
        decrypt(link);
        int found = parse_reply(link, reply, err);
        if (found != 0)
            return found;
        if (link->parsed > 0)
            vec_erase(&link->input, 0, link->parsed);
        link->parsed = 0;
        if (link->broken.code != ERROR_NONE)
            return error_copy(err, &link->broken);
        if (!wait)
            return 0;
        if (link->output.count > 0)
            link_flush(link);
        else
            await_peer(link, 0);
    }
}
