#include "daemon/server/connection.h"

#include "base/list.h"
#include "base/text.h"
#include "daemon/server/transport.h"
#include "proto/frame.h"

#define TURN_BYTES MIB
#define READ_AHEAD_CONNECTIONS 64
/* How many connections may be greeting, what each may send in all (with a TLS handshake), and the
 * seconds that it has before it may be made to give up its place. */
#define GREETING_LIMIT 2048
#define GREETING_BYTES (8 * KIB)
#define GREETING_GRACE 1.0
/* Seconds for a peer to take its last replies, and then to close its end. */
#define PARTING_TIMEOUT 2.0
#define LINGER_TIMEOUT 0.5
/* After so long a gap between two checks of the time, it is we who stood still. */
#define STALL_SECONDS 1.0
#define FIRST_CLIENT_SECONDS 10.0

enum phase {
    PHASE_GREETING,
    PHASE_OPEN,
    PHASE_ENDING,
    PHASE_PARTING,
    PHASE_LINGERING,
};

struct connections {
    uv_loop_t *loop;
    const struct server_options *options;
    struct budget *budget;
    SSL_CTX *tls;
    struct connection_counts counts;

    struct link greeting, open, leaving; /* by phase, oldest first */
    struct link ready;                   /* those whose turn ended before their input did */
    struct link paused;                  /* longest first */
    struct link touched;                 /* those with something to send, or a phase to finish */
    uint64_t room_notes;                 /* the budget's, when the paused ones last tried */
    double started, checked;
    bool stopping; /* every connection is owed a farewell */
};

struct connection {
    struct connections *all;
    const struct connection_handler *handler;
    void *owner;
    enum listener_kind kind;
    char *peer;
    struct error refusal;

    enum phase phase;
    enum pause pause;
    struct link member;  /* in all->greeting, open or leaving */
    struct link queued;  /* in all->ready or paused, or in neither while the socket is idle */
    struct link touched; /* in all->touched */
    double since;        /* when it entered its phase */
    double heard;        /* when its silence began */
    double owed_since;   /* when it last had nothing to send */
    size_t holds;
    bool welcomed, has_had_farewell;

    struct transport *transport; /* NULL once it is closed */
    const struct transport_status *status;
    uv_poll_t poll;
    int events;
    bool drained; /* in this turn */

    uint64_t last_id;   /* a `stop` or `bye` to answer once the store is closed, */
    json_t *last_reply; /* and with what */
    json_t *farewell;   /* the last message, with id 0 */
};

/* Phases */

static void touch(struct connection *connection)
{
    if (list_empty(&connection->touched))
        list_append(&connection->all->touched, &connection->touched);
}

static void enter(struct connection *connection, enum phase phase)
{
    assert(phase > connection->phase);
    struct connections *all = connection->all;
    all->counts.greeting -= connection->phase == PHASE_GREETING;
    all->counts.open -= connection->phase == PHASE_OPEN;
    connection->phase = phase;
    connection->since = clock_now();
    list_append(phase == PHASE_OPEN ? &all->open : &all->leaving, &connection->member);
    touch(connection);
}

void connection_admit(struct connection *connection, const char *name)
{
    assert(connection->refusal.code == ERROR_NONE);
    enter(connection, PHASE_OPEN);
    connection->all->counts.open++;
    connection->all->counts.admitted++;
    char *peer = text_format("%s (%s)", name, connection->peer);
    free(connection->peer);
    connection->peer = peer;
}

void connection_welcome(struct connection *connection, uint64_t id, json_t *welcome)
{
    connection->welcomed = true;
    connection_reply(connection, id, welcome);
}

void connection_hold(struct connection *connection)
{
    assert(connection->phase <= PHASE_ENDING);
    connection->holds++;
}

void connection_release(struct connection *connection)
{
    assert(connection->holds > 0);
    connection->holds--;
    touch(connection);
}

void connection_end(struct connection *connection)
{
    if (connection->phase >= PHASE_ENDING)
        return;
    enter(connection, PHASE_ENDING);
    list_leave(&connection->queued);
    if (connection->handler->end != NULL)
        connection->handler->end(connection->owner);
    budget_note_room(connection->all->budget);
}

void connection_fail(struct connection *connection, uint64_t id, struct error *err)
{
    bool greeting = !connection->welcomed;
    connection->all->counts.turned_away += greeting;
    loop_log_limited("%s %s: %s", greeting ? "turned away" : "disconnected", connection->peer,
                     err->message);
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
    const char *fault = connection->status->fault;
    bool open = connection->phase == PHASE_OPEN;
    bool midway = open && connection->handler->is_midway(connection->owner);
    if (!open && fault != NULL) {
        connection->all->counts.turned_away++;
        loop_log_limited("turned away %s: %s", connection->peer, fault);
    } else if (midway || fault != NULL) {
        loop_log_limited("lost %s: %s%s", connection->peer,
                         fault != NULL ? fault : "it closed the connection",
                         midway ? ". What it had not finished sending is discarded" : "");
    }
    connection_end(connection);
}

/* Input */

bool connection_is_reading(const struct connection *connection)
{
    return connection->phase <= PHASE_OPEN && connection->pause == PAUSE_NONE;
}

size_t connection_read(struct connection *connection, void *bytes, size_t size)
{
    assert(connection_is_reading(connection));
    size_t got = transport_read(connection->transport, bytes, size);
    connection->drained = got < size;
    return got;
}

void connection_pause(struct connection *connection, enum pause pause)
{
    connection->pause = pause;
}

double connection_silence(const struct connection *connection)
{
    return connection->pause == PAUSE_NONE ? clock_now() - connection->heard : 0;
}

void connection_renew_silence(struct connection *connection)
{
    if (connection->pause == PAUSE_NONE) /* during a pause, `heard` measures that */
        connection->heard = clock_now();
}

static void check_greeting(struct connection *connection)
{
    struct error err = {0};
    if (connection->phase != PHASE_GREETING)
        return;
    if (transport_detect_plain(connection->transport))
        error_format(&err, ERROR_DENIED, "this port speaks TLS. Connect with tls://, not tcp://");
    else if (connection->status->received > GREETING_BYTES)
        error_format(&err, ERROR_LIMIT, "over %d KiB came before the welcome",
                     (int)(GREETING_BYTES / KIB));
    if (err.code != ERROR_NONE)
        connection_fail(connection, 0, &err);
}

/* Gives a connection a turn at its input. False if it could not move at all. */
static bool take_turn(struct connection *connection)
{
    enum pause pause = connection->pause;
    double last_heard = connection->heard;
    connection->heard = clock_now();
    connection->pause = PAUSE_NONE;
    connection->drained = false;
    list_leave(&connection->queued);
    check_greeting(connection);

    size_t moved = 0;
    if (pause != PAUSE_NONE)
        moved = connection->handler->resume(
            connection->owner, pause == PAUSE_ROOM ? connection->heard - last_heard : 0);
    while (connection_is_reading(connection) && !connection->drained && moved < TURN_BYTES) {
        moved += connection->handler->read(connection->owner);
        check_greeting(connection);
    }
    if (connection->phase <= PHASE_OPEN && connection->pause != PAUSE_NONE)
        list_append(&connection->all->paused, &connection->queued);
    else if (connection->phase <= PHASE_OPEN && !connection->drained)
        list_append(&connection->all->ready, &connection->queued);
    touch(connection);
    return moved > 0;
}

/* Whoever gets something and must pause again goes behind those that got nothing. */
static void retry_paused(struct connections *all)
{
    struct link round;
    struct link served;
    list_init(&round);
    list_init(&served);
    list_append_all(&round, &all->paused);
    while (!list_empty(&round)) {
        struct connection *connection = MEMBER_OF(round.next, struct connection, queued);
        if (take_turn(connection) && connection->phase <= PHASE_OPEN &&
            connection->pause != PAUSE_NONE)
            list_append(&served, &connection->queued);
    }
    list_append_all(&all->paused, &served);
}

void connections_take_turns(struct connections *all)
{
    assert(loop_is_this_thread());
    if (all->room_notes != budget_room_notes(all->budget)) {
        all->room_notes = budget_room_notes(all->budget);
        retry_paused(all);
    }
    struct link round;
    list_init(&round);
    list_append_all(&round, &all->ready);
    while (!list_empty(&round))
        take_turn(MEMBER_OF(round.next, struct connection, queued));
}

bool connections_have_work(const struct connections *all)
{
    return !list_empty(&all->ready) ||
           (!list_empty(&all->paused) && all->room_notes != budget_room_notes(all->budget));
}

static void on_socket(uv_poll_t *poll, int status, int events)
{
    struct connection *connection = poll->data;
    if (status < 0) /* libuv has stopped polling; a read or a write will find the cause */
        connection->events = 0;
    if (connection_is_reading(connection) &&
        (events != UV_WRITABLE || connection->status->wants_write))
        take_turn(connection);
    touch(connection);
}

/* Output */

void connection_send(struct connection *connection, struct buffer bytes)
{
    assert(loop_is_this_thread() && connection->phase <= PHASE_ENDING);
    if (connection->status->unsent == 0)
        connection->owed_since = clock_now();
    budget_take(connection->all->budget, ACCOUNT_REPLIES, bytes.count);
    transport_queue(connection->transport, bytes);
    touch(connection);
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

void connection_reply_after_stop(struct connection *connection, uint64_t id, json_t *reply)
{
    assert(connection->last_reply == NULL);
    connection->last_id = id;
    connection->last_reply = reply;
}

size_t connection_unsent(const struct connection *connection)
{
    return connection->status->unsent;
}

static void send_replies(struct connection *connection)
{
    size_t before = connection->status->unsent;
    transport_flush(connection->transport);
    budget_release(connection->all->budget, ACCOUNT_REPLIES, before - connection->status->unsent);
}

static void update_events(struct connection *connection)
{
    bool reading = connection_is_reading(connection);
    int events = reading || connection->phase == PHASE_LINGERING ? UV_READABLE : 0;
    if (connection->status->unsent > 0 || (reading && connection->status->wants_write))
        events |= UV_WRITABLE;
    if (events != connection->events)
        uv_poll_start(&connection->poll, events, on_socket); /* no events stop it */
    connection->events = events;
}

/* Closing */

/* Closing a Unix socket loses nothing that was sent. But a refused peer is given the time to
 * finish its write, so that it goes on to read why. */
static bool done_lingering(struct connection *connection)
{
    static char dropped[64 * KIB];
    transport_read(connection->transport, dropped, sizeof dropped);
    return connection->status->ended ||
           (connection->kind == LISTEN_UNIX && connection->all->stopping);
}

static void on_closed(uv_handle_t *handle)
{
    struct connection *connection = handle->data;
    json_decref(connection->farewell);
    error_clear(&connection->refusal);
    free(connection->peer);
    free(connection);
}

/* The memory lasts until the loop turns. */
static void close_now(struct connection *connection)
{
    assert(connection->holds == 0 && connection->last_reply == NULL);
    connection->handler->close(connection->owner);
    list_leave(&connection->member);
    uv_close((uv_handle_t *)&connection->poll, on_closed);
    transport_free(connection->transport);
    connection->transport = NULL;
}

static bool awaits_farewell(const struct connection *connection)
{
    return connection->last_reply != NULL ||
           (connection->all->stopping && !connection->has_had_farewell);
}

static void flush(struct connection *connection)
{
    const struct transport_status *status = connection->status;
    send_replies(connection);
    bool digested = list_empty(&connection->queued);
    if (connection->phase <= PHASE_OPEN && (status->broken || (status->ended && digested)))
        lose(connection);
    if (connection->phase == PHASE_ENDING)
        connection->handler->drop_input(connection->owner);
    if (connection->phase == PHASE_ENDING && connection->holds == 0 &&
        !awaits_farewell(connection)) {
        if (connection->farewell != NULL)
            connection_reply(connection, 0, json_incref(connection->farewell));
        enter(connection, PHASE_PARTING);
        send_replies(connection);
    }
    if (connection->phase == PHASE_PARTING && status->unsent == 0) {
        transport_shut_down(connection->transport);
        enter(connection, PHASE_LINGERING);
    }
    list_leave(&connection->touched);
    if (connection->phase == PHASE_LINGERING && done_lingering(connection))
        close_now(connection);
    else
        update_events(connection);
}

bool connections_flush(struct connections *all)
{
    assert(loop_is_this_thread());
    while (!list_empty(&all->touched))
        flush(MEMBER_OF(all->touched.next, struct connection, touched));
    return list_empty(&all->greeting) && list_empty(&all->open) && list_empty(&all->leaving);
}

static void cut_off(struct connection *connection)
{
    transport_break(connection->transport, NULL);
    touch(connection);
}

/* Sends the error if the socket takes it, and frees the descriptor now. */
static void turn_away(struct connection *connection, struct error *err)
{
    assert(connection->phase == PHASE_GREETING);
    connection_fail(connection, 0, err);
    flush(connection);
    if (connection->transport == NULL)
        return;
    cut_off(connection);
    flush(connection);
}

void connection_refuse(struct connection *connection, struct error *err, bool at_once)
{
    connection->refusal = *err;
    if (at_once)
        turn_away(connection, &connection->refusal);
}

int connection_check_refusal(const struct connection *connection, struct error *err)
{
    return connection->refusal.code != ERROR_NONE ? error_copy(err, &connection->refusal) : 0;
}

/* Peers that say nothing must not keep out those that would. */
void connections_evict(struct connections *all, bool scarce)
{
    if (list_empty(&all->greeting))
        return;
    struct connection *oldest = MEMBER_OF(all->greeting.next, struct connection, member);
    if (all->counts.greeting > GREETING_LIMIT ||
        (scarce && clock_now() - oldest->since >= GREETING_GRACE)) {
        struct error err = {0};
        error_format(&err, ERROR_UNAVAILABLE, "no greeting came, and others need the room");
        turn_away(oldest, &err);
    }
}

/* Timeouts */

/* `visit` may move the connection to another list, but no other connection. */
static void visit_all(struct link *list, void (*visit)(struct connection *connection))
{
    for (struct link *link = list->next; link != list;) {
        struct connection *connection = MEMBER_OF(link, struct connection, member);
        link = link->next;
        visit(connection);
    }
}

static void renew_greeting_time(struct connection *connection)
{
    connection->since = clock_now();
}

static void check_greeting_time(struct connection *connection)
{
    double timeout = connection->all->options->greeting_timeout;
    if (clock_now() - connection->since <= timeout)
        return;
    if (connection->refusal.code == ERROR_NONE)
        error_format(&connection->refusal, ERROR_UNAVAILABLE,
                     "the greeting took over %g s (--greeting-timeout)", timeout);
    connection_fail(connection, 0, &connection->refusal);
}

/* A slow reader is left in peace until it keeps others waiting. */
static void check_open_time(struct connection *connection)
{
    double timeout = connection->all->options->peer_timeout;
    if (budget_is_full(connection->all->budget, ACCOUNT_REPLIES) &&
        connection->status->unsent > 0 && clock_now() - connection->owed_since > timeout) {
        struct error err = {0};
        error_format(&err, ERROR_LIMIT, "%s of replies lay unread for over %g s (--peer-timeout)",
                     text_size(connection->status->unsent).text, timeout);
        connection_fail(connection, 0, &err);
        cut_off(connection);
    } else {
        connection->handler->check_time(connection->owner);
    }
}

static void check_leaving_time(struct connection *connection)
{
    double age = clock_now() - connection->since;
    if ((connection->phase == PHASE_PARTING && age > PARTING_TIMEOUT) ||
        (connection->phase == PHASE_LINGERING && age > LINGER_TIMEOUT))
        cut_off(connection);
}

void connections_check_time(struct connections *all)
{
    assert(loop_is_this_thread());
    double last = all->checked;
    all->checked = clock_now();
    if (all->checked - last > STALL_SECONDS) { /* peers may have spoken meanwhile */
        visit_all(&all->greeting, renew_greeting_time);
        return;
    }
    visit_all(&all->leaving, check_leaving_time);
    visit_all(&all->greeting, check_greeting_time);
    visit_all(&all->open, check_open_time);
}

/* The stop */

void connections_end(struct connections *all)
{
    all->stopping = true;
    visit_all(&all->greeting, connection_end);
    visit_all(&all->open, connection_end);
}

/* A stop that found no room to publish has lost nothing, and has answered every request that it
 * applied. So clients may go on with the next daemon, as after any stop. */
static json_t *farewell(const struct error *failure)
{
    if (failure->code == ERROR_NONE)
        return json_pack("{ss}", "event", "stop");
    if (failure->code == ERROR_NO_SPACE)
        return json_pack("{ss s[o]}", "event", "stop", "notices", text_json(failure->message));
    return error_to_json(failure);
}

void connection_say_farewell(struct connection *connection, const struct error *failure)
{
    if (connection->has_had_farewell)
        return;
    connection->has_had_farewell = true;
    if (connection->last_reply != NULL) {
        connection_reply(connection, connection->last_id,
                         failure->code != ERROR_NONE ? error_to_json(failure)
                                                     : json_incref(connection->last_reply));
        json_decref(connection->last_reply);
        connection->last_reply = NULL;
    } else if (connection->farewell == NULL && connection->kind != LISTEN_METRICS) {
        connection->farewell = farewell(failure);
    }
    touch(connection);
}

/* The clients of a store that failed have been told. Of the others, it concerns only those that
 * asked for the stop. */
void connections_say_farewell(struct connections *all, const struct error *failure)
{
    assert(all->counts.greeting + all->counts.open == 0);
    for (struct link *link = all->leaving.next; link != &all->leaving; link = link->next) {
        struct connection *connection = MEMBER_OF(link, struct connection, member);
        connection_say_farewell(connection,
                                connection->last_reply != NULL ? failure : &(struct error){0});
    }
}

/* Making and counting */

struct connections *connections_new(uv_loop_t *loop, const struct server_options *options,
                                    struct budget *budget, SSL_CTX *tls)
{
    struct connections *all = memory_zeroed(sizeof *all);
    *all = (struct connections){.loop = loop, .options = options, .budget = budget, .tls = tls};
    all->started = all->checked = clock_now();
    struct link *lists[] = {&all->greeting, &all->open,   &all->leaving,
                            &all->ready,    &all->paused, &all->touched};
    for (size_t i = 0; i < COUNT_OF(lists); i++)
        list_init(lists[i]);
    return all;
}

struct connection_counts connections_count(const struct connections *all)
{
    return all->counts;
}

size_t connections_count_scrapes(const struct connections *all)
{
    size_t count = 0;
    for (const struct link *link = all->leaving.next; link != &all->leaving; link = link->next) {
        const struct connection *other = MEMBER_OF(link, struct connection, member);
        count += other->kind == LISTEN_METRICS && (other->holds > 0 || other->status->unsent > 0);
    }
    return count;
}

bool connections_deserted(const struct connections *all)
{
    return all->options->private && all->counts.open + all->counts.greeting == 0 &&
           (all->counts.admitted > 0 || clock_now() - all->started > FIRST_CLIENT_SECONDS);
}

struct connection *connection_new(struct connections *all, enum listener_kind kind, int fd)
{
    assert(loop_is_this_thread() && !all->stopping);
    struct connection *connection = memory_zeroed(sizeof *connection);
    *connection = (struct connection){.all = all, .kind = kind, .poll.data = connection};
    connection->peer = kind == LISTEN_UNIX ? transport_prepare_unix(fd)
                                           : transport_prepare_tcp(fd, all->options->peer_timeout);
    connection->since = connection->heard = clock_now();
    list_init(&connection->member);
    list_init(&connection->queued);
    list_init(&connection->touched);
    list_append(&all->greeting, &connection->member);
    all->counts.greeting++;

    bool few = all->counts.open + all->counts.greeting < READ_AHEAD_CONNECTIONS;
    connection->transport =
        transport_new(fd, kind == LISTEN_TLS ? tls_accept(all->tls, fd, few) : NULL);
    connection->status = transport_status(connection->transport);
    if (uv_poll_init(all->loop, &connection->poll, fd) != 0)
        memory_exhausted();
    touch(connection);
    return connection;
}

void connection_set_owner(struct connection *connection, const struct connection_handler *handler,
                          void *owner)
{
    connection->handler = handler;
    connection->owner = owner;
}

struct connections *connection_siblings(const struct connection *connection)
{
    return connection->all;
}

struct budget *connection_budget(const struct connection *connection)
{
    return connection->all->budget;
}

const char *connection_peer(const struct connection *connection)
{
    return connection->peer;
}
