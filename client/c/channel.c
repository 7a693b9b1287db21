#include "client/c/channel.h"

#include "base/clock.h"
#include "base/hash.h"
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

struct channel {
    int fd;
    SSL *tls; /* a filter between memory BIOs, so that all I/O is ours and raises no SIGPIPE */
    double timeout;
    struct buffer output;
    struct buffer input;
    size_t parsed; /* bytes of `input` */
    struct error broken;
};

static void mark_lost(struct channel *channel, const char *why)
{
    if (channel->broken.code == ERROR_NONE)
        error_format(&channel->broken, ERROR_UNAVAILABLE, "the connection was lost (%s)", why);
}

/* True if bytes came. It leaves decrypting for later, since a send may be reading the write BIO. */
static bool take_in(struct channel *channel)
{
    vec_reserve(&channel->input, READ_SIZE);
    char *room = channel->input.items + channel->input.count;
    ssize_t size = recv(channel->fd, room, READ_SIZE, 0);
    if (size > 0 && channel->tls != NULL)
        BIO_write(SSL_get_rbio(channel->tls), room, (int)size);
    else if (size > 0)
        channel->input.count += (size_t)size;
    else if (size == 0 || (errno != EAGAIN && errno != EINTR))
        mark_lost(channel, size == 0 ? "the daemon closed it" : strerror(errno));
    return size > 0;
}

/* Waits for input, and also for `events`. */
static void await_peer(struct channel *channel, short events)
{
    double deadline = clock_now() + channel->timeout;
    short ready = 0;
    double left = channel->timeout;
    while (left > 0 && ready == 0) {
        ready = clock_poll(channel->fd, (short)(POLLIN | events), MIN(left, CHECK_SECONDS));
        left = deadline - clock_now();
        if (ready == 0 && dial_has_vanished(channel->fd, VANISHED_SECONDS)) {
            mark_lost(channel, "the daemon's machine no longer answers");
            return;
        }
    }
    if (ready == 0)
        error_format(&channel->broken, ERROR_UNKNOWN, "the daemon has not answered for %g s",
                     channel->timeout);
    else if (ready != POLLOUT)
        take_in(channel);
}

static void send_raw(struct channel *channel, const char *bytes, size_t size, bool more)
{
    while (size > 0 && channel->broken.code == ERROR_NONE) {
        ssize_t sent = os_send(channel->fd, bytes, size, more);
        if (sent >= 0) {
            bytes += sent;
            size -= (size_t)sent;
        } else if (errno == EAGAIN || errno == EINTR) {
            await_peer(channel, POLLOUT);
        } else {
            mark_lost(channel, strerror(errno));
            while (take_in(channel)) /* the daemon's last words */
                continue;
        }
    }
}

static void send_encrypted(struct channel *channel)
{
    char *bytes = NULL;
    long size = BIO_get_mem_data(SSL_get_wbio(channel->tls), &bytes);
    send_raw(channel, bytes, (size_t)size, false);
    (void)BIO_reset(SSL_get_wbio(channel->tls));
}

static void transmit(struct channel *channel, const char *bytes, size_t size, bool more)
{
    if (channel->tls == NULL) {
        send_raw(channel, bytes, size, more);
        return;
    }
    for (size_t at = 0; at < size && channel->broken.code == ERROR_NONE; at += BATCH_SIZE) {
        if (SSL_write(channel->tls, bytes + at, (int)MIN(size - at, BATCH_SIZE)) <= 0)
            mark_lost(channel, "TLS failed");
        send_encrypted(channel);
    }
}

static void decrypt(struct channel *channel)
{
    if (channel->tls == NULL || BIO_pending(SSL_get_rbio(channel->tls)) == 0)
        return;
    ERR_clear_error();
    int size = 0;
    do {
        vec_reserve(&channel->input, READ_SIZE);
        size = SSL_read(channel->tls, channel->input.items + channel->input.count, READ_SIZE);
        channel->input.count += (size_t)MAX(size, 0);
    } while (size > 0);
    if (SSL_get_error(channel->tls, size) != SSL_ERROR_WANT_READ)
        mark_lost(channel, "the TLS session ended");
}

static int shake_hands(struct channel *channel, struct error *err)
{
    for (;;) {
        int result = SSL_do_handshake(channel->tls);
        bool failed = result != 1 && SSL_get_error(channel->tls, result) != SSL_ERROR_WANT_READ;
        send_encrypted(channel);
        if (result == 1)
            return 0;
        if (failed)
            return dial_tls_failure(channel->tls, err);
        if (channel->broken.code != ERROR_NONE)
            return error_set(err, ERROR_UNAVAILABLE, "during the TLS handshake, %s",
                             channel->broken.message);
        await_peer(channel, 0);
    }
}

int channel_open(const struct address *address, const char *cafile, double timeout,
                 struct channel **channel, struct error *err)
{
    struct channel *made = memory_zeroed(sizeof *made);
    made->fd = -1;
    made->timeout = timeout;
    bool secure = address->kind == ADDRESS_TLS;
    if ((secure && dial_tls(address->name, cafile, &made->tls, err) != 0) ||
        dial_socket(address, MIN(timeout, CONNECT_SECONDS), &made->fd, err) != 0 ||
        (secure && shake_hands(made, err) != 0)) {
        channel_close(made);
        return -1;
    }
    *channel = made;
    return 0;
}

int channel_open_store(const struct runtime_entry *entry, double timeout, struct channel **channel,
                       struct error *err)
{
    int fd = -1;
    if (dial_store(entry, MIN(timeout, CONNECT_SECONDS), &fd, err) != 0)
        return -1;
    *channel = memory_copy(&(struct channel){.fd = fd, .timeout = timeout}, sizeof **channel);
    return 0;
}

void channel_set_timeout(struct channel *channel, double timeout)
{
    channel->timeout = timeout;
}

void channel_close(struct channel *channel)
{
    if (channel == NULL)
        return;
    if (channel->fd >= 0)
        close(channel->fd);
    SSL_free(channel->tls);
    vec_free(&channel->output);
    vec_free(&channel->input);
    error_clear(&channel->broken);
    free(channel);
}

struct buffer *channel_output(struct channel *channel)
{
    return &channel->output;
}

void channel_flush(struct channel *channel)
{
    transmit(channel, channel->output.items, channel->output.count, false);
    channel->output.count = 0;
}

void channel_send(struct channel *channel, const void *payload, size_t size)
{
    if (size >= COPY_LIMIT) {
        transmit(channel, channel->output.items, channel->output.count, true);
        channel->output.count = 0;
        transmit(channel, payload, size, false);
        return;
    }
    buffer_add(&channel->output, payload, size);
    if (channel->output.count >= BATCH_SIZE)
        channel_flush(channel);
}

void channel_poll(struct channel *channel)
{
    while (take_in(channel))
        continue;
}

bool channel_await(struct channel *channel, double seconds)
{
    channel_flush(channel);
    return clock_poll(channel->fd, POLLIN, seconds) != 0;
}

static int parse_reply(struct channel *channel, struct reply *reply, struct error *err)
{
    size_t size = channel->input.count - channel->parsed;
    if (size < FRAME_HEADER_SIZE)
        return 0;
    const char *header = channel->input.items + channel->parsed;
    const char *body = header + FRAME_HEADER_SIZE;
    struct frame frame;
    if (frame_parse(header, GIB, &frame, err) != 0)
        return -1;
    size_t frame_size = (size_t)FRAME_HEADER_SIZE + frame.body_size + frame.payload_size;
    if (size < frame_size)
        return 0;
    if (frame_check(header, &frame, err) != 0)
        return -1;
    channel->parsed += frame_size;
    *reply = (struct reply){
        .id = frame.id, .payload = body + frame.body_size, .payload_size = frame.payload_size};
    if (frame.payload_size > 0 &&
        XXH3_64bits(reply->payload, frame.payload_size) != frame.payload_hash)
        return error_set(err, ERROR_PROTOCOL, "a reply was damaged on its way");
    if (frame.kind == FRAME_ACK)
        reply->chunk = frame_parse_ack(body);
    else if (frame.kind != FRAME_MESSAGE)
        return error_set(err, ERROR_PROTOCOL, "the peer sent a frame that only clients send");
    else if (frame_parse_message(body, frame.body_size, &reply->message, err) != 0)
        return -1;
    return 1;
}

int channel_receive(struct channel *channel, bool wait, struct reply *reply, struct error *err)
{
    for (;;) {
        decrypt(channel);
        int found = parse_reply(channel, reply, err);
        if (found != 0)
            return found;
        if (channel->parsed > 0)
            vec_erase(&channel->input, 0, channel->parsed);
        channel->parsed = 0;
        if (channel->broken.code != ERROR_NONE)
            return error_copy(err, &channel->broken);
        if (!wait)
            return 0;
        if (channel->output.count > 0)
            channel_flush(channel);
        else
            await_peer(channel, 0);
    }
}
