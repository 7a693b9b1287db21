/* The life of a connection, and its output. */
#include "daemon/server/state.h"

#include "base/text.h"

/* Seconds for a peer to take its last replies, and then to close its end. */
#define PARTING_TIMEOUT 2.0
#define LINGER_TIMEOUT 0.5

static void on_socket(uv_poll_t *poll, int status, int events)
{
    struct connection *connection = poll->data;
    if (status < 0) /* libuv has stopped polling; a read or a write will find the cause */
        connection->events = 0;
    if (connection->phase <= PHASE_OPEN && connection->intake.wait == WAIT_NONE &&
        (events != UV_WRITABLE || connection->transport.wants_write))
        intake_serve(connection);
    connection_touch(connection);
}

struct connection *connection_new(struct server *server, enum listener_kind kind, int fd,
                                  char *peer)
{
    struct connection *connection = memory_zeroed(sizeof *connection);
    connection->server = server;
    connection->kind = kind;
    connection->peer = peer;
    connection->transport.fd = fd;
    connection->since = connection->heard = clock_now();
    list_init(&connection->member);
    list_init(&connection->queued);
    list_init(&connection->touched);
    list_append(&server->strangers, &connection->member);
    server->stranger_count++;
    if (uv_poll_init(&server->loop, &connection->poll, fd) != 0)
        memory_exhausted();
    connection->poll.data = connection;
    connection_touch(connection);
    return connection;
}

void connection_enter(struct connection *connection, enum phase phase)
{
    struct server *server = connection->server;
    server->stranger_count -= connection->phase == PHASE_STRANGER;
    server->client_count -= connection->phase == PHASE_OPEN;
    server->client_count += phase == PHASE_OPEN;
    connection->phase = phase;
    connection->since = clock_now();
    list_append(phase == PHASE_OPEN ? &server->clients : &server->leavers, &connection->member);
    connection_touch(connection);
}

void connection_touch(struct connection *connection)
{
    if (list_empty(&connection->touched))
        list_append(&connection->server->touched, &connection->touched);
}

void connection_send(struct connection *connection, struct buffer bytes)
{
    if (connection->outbox.size == 0)
        connection->owed_since = clock_now();
    connection->server->replies += bytes.count;
    outbox_add(&connection->outbox, bytes);
    connection_touch(connection);
}

void connection_reply(struct connection *connection, uint64_t id, json_t *reply)
{
    struct buffer frame = {0};
    frame_add_message(&frame, id, reply, NULL, 0);
    json_decref(reply);
    connection_send(connection, frame);
}

void connection_reject(struct connection *connection, uint64_t id, struct error *err)
{
    connection_reply(connection, id, error_to_json(err));
    error_clear(err);
}

void connection_end(struct connection *connection)
{
    if (connection->phase >= PHASE_ENDING)
        return;
    connection_enter(connection, PHASE_ENDING);
    list_leave(&connection->queued);
    uploads_discard_all(connection);
    claims_abandon(connection);
    if (connection->parked != NULL)
        task_free(connection->parked);
    connection->parked = NULL;
    connection->server->changed = true;
}

void connection_fail(struct connection *connection, uint64_t id, struct error *err)
{
    bool stranger = connection->phase == PHASE_STRANGER;
    connection->server->turned_away += stranger;
    server_note(connection->server, "%s %s: %s", stranger ? "turned away" : "disconnected",
                connection->peer, err->message);
    connection_end(connection);
    if (connection->kind != LISTEN_METRICS && id != 0)
        connection_reply(connection, id, error_to_json(err));
    else if (connection->kind != LISTEN_METRICS && connection->farewell == NULL)
        connection->farewell = error_to_json(err);
    error_clear(err);
}

/* The peer has closed the stream, or the network has broken it. */
static void lose(struct connection *connection)
{
    const char *fault = connection->transport.fault;
    bool busy = connection->uploads.count > 0 || connection->intake.carried.count > 0;
    if (connection->phase == PHASE_STRANGER && fault != NULL) {
        connection->server->turned_away++;
        server_note(connection->server, "turned away %s: %s", connection->peer, fault);
    } else if (connection->phase == PHASE_OPEN && (busy || fault != NULL)) {
        server_note(connection->server, "lost %s: %s%s", connection->peer,
                    fault != NULL ? fault : "it closed the connection",
                    busy ? ". What it had not finished sending is discarded" : "");
    }
    connection_end(connection);
}

static void on_closed(uv_handle_t *handle)
{
    struct connection *connection = handle->data;
    json_decref(connection->farewell);
    json_decref(connection->hello);
    json_decref(connection->last_reply);
    error_clear(&connection->refusal);
    free(connection->peer);
    free(connection);
}

static void close_now(struct connection *connection)
{
    stats_leave(connection);
    list_leave(&connection->member);
    list_leave(&connection->touched);
    uv_close((uv_handle_t *)&connection->poll, on_closed);
    transport_close(&connection->transport);
}

static void send_replies(struct connection *connection)
{
    size_t before = connection->outbox.size;
    if (before == 0)
        return;
    outbox_send(&connection->outbox, &connection->transport);
    connection->server->replies -= before - connection->outbox.size;
    connection->server->changed |= connection->outbox.size < before;
}

static void update_events(struct connection *connection)
{
    bool reading = connection->phase <= PHASE_OPEN && connection->intake.wait == WAIT_NONE;
    int events = reading || connection->phase == PHASE_LINGERING ? UV_READABLE : 0;
    if (connection->outbox.size > 0 || (reading && connection->transport.wants_write))
        events |= UV_WRITABLE;
    if (events != connection->events)
        uv_poll_start(&connection->poll, events, on_socket); /* no events stop it */
    connection->events = events;
}

/* Closing a Unix socket loses nothing that was sent. But a refused peer is given the time to
 * finish its write, so that it goes on to read why. */
static bool done_lingering(struct connection *connection)
{
    transport_read(&connection->transport, connection->server->scratch, 64 * KIB);
    return connection->transport.ended ||
           (connection->kind == LISTEN_UNIX && connection->server->store == NULL);
}

void connection_flush(struct connection *connection)
{
    struct transport *transport = &connection->transport;
    send_replies(connection);
    bool digested = list_empty(&connection->queued);
    if (connection->phase <= PHASE_OPEN && (transport->broken || (transport->ended && digested)))
        lose(connection);
    if (connection->phase == PHASE_ENDING)
        intake_clear(connection);
    /* The reply to a `stop` has to wait for the store to close. */
    if (connection->phase == PHASE_ENDING && connection->tasks == 0 &&
        connection->last_reply == NULL) {
        if (connection->farewell != NULL)
            connection_reply(connection, 0, json_incref(connection->farewell));
        connection_enter(connection, PHASE_PARTING);
        send_replies(connection);
    }
    if (connection->phase == PHASE_PARTING && connection->outbox.size == 0) {
        transport_shut_down(transport);
        connection_enter(connection, PHASE_LINGERING);
    }
    list_leave(&connection->touched);
    if (connection->phase == PHASE_LINGERING && done_lingering(connection))
        close_now(connection);
    else
        update_events(connection);
}

static void cut_off(struct connection *connection)
{
    connection->transport.ended = connection->transport.broken = true;
    connection_touch(connection);
}

/* A slow client is left in peace until it keeps others waiting. */
static void check_client(struct connection *connection, double now)
{
    struct server *server = connection->server;
    double timeout = server->options->peer_timeout;
    struct error err = {0};
    if (server->bodies >= server->budget && connection->intake.reserved > 0 &&
        now - connection->intake.reserved_at > timeout) {
        error_format(&err, ERROR_LIMIT, "a message of %s took over %g s to arrive (--peer-timeout)",
                     text_size(connection->intake.reserved).text, timeout);
        connection_fail(connection, 0, &err);
    } else if (server->replies >= server->budget && connection->outbox.size > 0 &&
               now - connection->owed_since > timeout) {
        error_format(&err, ERROR_LIMIT, "%s of replies lay unread for over %g s (--peer-timeout)",
                     text_size(connection->outbox.size).text, timeout);
        connection_fail(connection, 0, &err);
        cut_off(connection);
    } else if (connection->claims.count > 0 && connection->intake.wait == WAIT_NONE &&
               now - connection->heard > timeout) {
        server_note(server, "%s has been silent for %g s: its claims go to others",
                    connection->peer, timeout);
        claims_release(connection, (struct range){0, UINT64_MAX});
    }
}

void connection_check_time(struct connection *connection)
{
    double now = clock_now();
    double age = now - connection->since;
    double greeting_timeout = connection->server->options->greeting_timeout;
    if (connection->phase == PHASE_OPEN) {
        check_client(connection, now);
    } else if (connection->phase == PHASE_STRANGER && age > greeting_timeout) {
        if (connection->refusal.code == ERROR_NONE)
            error_format(&connection->refusal, ERROR_UNAVAILABLE,
                         "the greeting took over %g s (--greeting-timeout)", greeting_timeout);
        connection_fail(connection, 0, &connection->refusal);
    } else if ((connection->phase == PHASE_PARTING && age > PARTING_TIMEOUT) ||
               (connection->phase == PHASE_LINGERING && age > LINGER_TIMEOUT)) {
        cut_off(connection);
    }
}

void connection_close_early(struct connection *connection)
{
    connection_flush(connection);
    if (connection->transport.fd < 0)
        return;
    cut_off(connection);
    connection_flush(connection);
}
