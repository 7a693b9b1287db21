/* From a socket to frames, with back-pressure.
 *
 * Small frames are read many at a time into one buffer that all connections share; a connection
 * keeps only what it could not digest. Large payloads go straight to the store's buffers. */
#include "daemon/server/state.h"

#include "base/text.h"
#include "daemon/store/upload.h"

#define TURN_BYTES MIB
#define LARGE_PIECE (32 * KIB)
#define LEAST_LOOKAHEAD 512
/* Once connections carry this much in all, they stop reading ahead. */
#define CARRIED_LIMIT (8 * MIB)
/* What a peer may send before it is known: one body, and in all, with a TLS handshake. */
#define STRANGER_BODY (2 * KIB)
#define STRANGER_BYTES (8 * KIB)

static bool active(const struct connection *connection)
{
    return connection->phase <= PHASE_OPEN && connection->intake.wait == WAIT_NONE;
}

static size_t pause_for(struct connection *connection, enum wait wait)
{
    connection->intake.wait = wait;
    return 0;
}

static bool may_go_on(struct connection *connection)
{
    if (connection->barrier || connection->server->stopping != NULL)
        pause_for(connection, WAIT_REPLY);
    else if (connection->parked != NULL && !tasks_unpark(connection))
        pause_for(connection, WAIT_ROOM);
    return active(connection);
}

static void release_reserve(struct connection *connection)
{
    connection->server->bodies -= connection->intake.reserved;
    connection->server->changed |= connection->intake.reserved > 0;
    connection->intake.reserved = 0;
}

/* Keeps these bytes for the next turn, in place of what was kept. A large body has a budget of
 * its own, and gets the room for all of it at once. */
static void carry(struct connection *connection, const char *bytes, size_t size)
{
    struct intake *intake = &connection->intake;
    struct buffer old = intake->carried;
    size_t room = intake->reserved > 0 ? FRAME_HEADER_SIZE + intake->reserved : size;
    intake->carried = (struct buffer){size > 0 ? memory_resize(NULL, room) : NULL, size, room};
    intake->offset = 0;
    if (size > 0)
        memcpy(intake->carried.items, bytes, size);
    size_t counted = intake->reserved > 0 ? 0 : size;
    connection->server->carried += counted - intake->counted;
    intake->counted = counted;
    free(old.items);
}

void intake_clear(struct connection *connection)
{
    release_reserve(connection);
    carry(connection, NULL, 0);
}

static int begin_piece(struct connection *connection, const struct frame *frame, const char *body,
                       struct error *err)
{
    struct intake *intake = &connection->intake;
    struct piece piece;
    if (frame_parse_piece(body, &piece, err) != 0 ||
        (intake->upload = uploads_open(connection, frame->id, err)) == NULL)
        return -1;
    upload_begin_piece(intake->upload->upload, &piece, frame->payload_size, frame->payload_hash);
    intake->piece_size = intake->left = frame->payload_size;
    if (frame->payload_size >= LARGE_PIECE) /* the next is likely large too: copy little of it */
        intake->lookahead = 0;
    return 0;
}

static int dispatch(struct connection *connection, const struct frame *frame, const char *header,
                    struct error *err)
{
    const char *body = header + FRAME_HEADER_SIZE;
    if (frame_check(header, frame, err) != 0)
        return -1;
    if (frame->kind == FRAME_MESSAGE)
        return requests_message(connection, frame, body, err);
    if (frame->kind == FRAME_PIECE)
        return begin_piece(connection, frame, body, err);
    return requests_commit(connection, frame, body, err);
}

static int parse_header(const struct connection *connection, const char *header,
                        struct frame *frame, struct error *err)
{
    bool stranger = connection->phase == PHASE_STRANGER;
    if (frame_parse(header, stranger ? STRANGER_BODY : connection->server->budget, frame, err) != 0)
        return err->code != ERROR_LIMIT ? -1
               : stranger               ? error_wrap(err, "before the welcome")
                                        : error_advise(err, "The limit is half of --memory");
    if (stranger && frame->kind != FRAME_MESSAGE)
        return error_set(err, ERROR_PROTOCOL, "a connection must begin with the greeting");
    if (frame->kind == FRAME_ACK || (frame->kind == FRAME_MESSAGE && frame->payload_size > 0))
        return error_set(err, ERROR_PROTOCOL, "only the daemon may send that kind of frame");
    if (frame->payload_size > TILE_SIZE_LIMIT)
        return error_set(err, ERROR_LIMIT, "a piece of %s is over the limit of %s",
                         text_size(frame->payload_size).text, text_size(TILE_SIZE_LIMIT).text);
    if (frame->id == 0)
        return error_set(err, ERROR_PROTOCOL, "the ids of requests and uploads start at 1");
    return 0;
}

/* Each digest_ function returns how many bytes it took. */
static size_t digest_frame(struct connection *connection, const char *bytes, size_t size)
{
    struct intake *intake = &connection->intake;
    struct error err = {0};
    struct frame frame;
    if (size < FRAME_HEADER_SIZE)
        return 0;
    if (parse_header(connection, bytes, &frame, &err) != 0) {
        connection_fail(connection, 0, &err);
        return 0;
    }
    if (intake->reserved == 0 && frame.kind != FRAME_PIECE && !tasks_have_room(connection, &frame))
        return pause_for(connection, WAIT_ROOM);
    size_t whole = FRAME_HEADER_SIZE + (size_t)frame.body_size;
    if (size < whole) {
        if (intake->reserved == 0 && frame.body_size > SMALL_BODY) {
            intake->reserved = frame.body_size;
            intake->reserved_at = clock_now();
            connection->server->bodies += frame.body_size;
        }
        return 0;
    }
    release_reserve(connection);
    if (dispatch(connection, &frame, bytes, &err) != 0)
        connection_fail(connection, 0, &err);
    return whole;
}

static size_t digest_payload(struct connection *connection, const char *bytes, size_t size)
{
    void *window = NULL;
    size_t room = 0;
    if (!uploads_window(connection, &window, &room))
        return pause_for(connection, WAIT_ROOM);
    size = MIN(size, room);
    memcpy(window, bytes, size);
    uploads_received(connection, size, room);
    return size;
}

static size_t digest(struct connection *connection, const char *bytes, size_t size)
{
    if (connection->kind == LISTEN_METRICS) {
        metrics_request(connection, bytes, size);
        return 0;
    }
    size_t done = 0;
    for (size_t step = 1; step > 0 && may_go_on(connection) && done < size; done += step)
        step = (connection->intake.left > 0 ? digest_payload
                                            : digest_frame)(connection, bytes + done, size - done);
    return done;
}

static size_t digest_carried(struct connection *connection)
{
    struct intake *intake = &connection->intake;
    if (intake->carried.count == 0)
        return 0;
    bool growing = intake->reserved > 0;
    size_t done = digest(connection, intake->carried.items + intake->offset,
                         intake->carried.count - intake->offset);
    intake->offset += done;
    size_t left = intake->carried.count - intake->offset;
    if (left == 0 || (active(connection) && !growing))
        carry(connection, intake->carried.items + intake->offset, left);
    return done;
}

/* Each read_ function returns how many bytes came, and says how many it asked for. */
static size_t read_payload(struct connection *connection, size_t *asked)
{
    void *window = NULL;
    if (!uploads_window(connection, &window, asked))
        return pause_for(connection, WAIT_ROOM);
    size_t size = transport_read(&connection->transport, window, *asked);
    uploads_received(connection, size, *asked);
    return size;
}

static size_t read_large_body(struct connection *connection, size_t *asked)
{
    struct buffer *body = &connection->intake.carried;
    *asked = body->capacity - body->count;
    size_t size = transport_read(&connection->transport, body->items + body->count, *asked);
    body->count += size;
    digest_carried(connection);
    return size;
}

static size_t read_frames(struct connection *connection, size_t *asked)
{
    struct intake *intake = &connection->intake;
    struct server *server = connection->server;
    size_t kept = intake->carried.count; /* the start of one small frame */
    if (kept > 0)
        memcpy(server->scratch, intake->carried.items, kept);
    if (connection->phase == PHASE_STRANGER || server->carried > CARRIED_LIMIT)
        intake->lookahead = 0;
    *asked = MIN(MAX(intake->lookahead, LEAST_LOOKAHEAD), SCRATCH_SIZE - kept);
    size_t size = transport_read(&connection->transport, server->scratch + kept, *asked);
    if (size == *asked)
        intake->lookahead = 4 * size;
    size_t done = digest(connection, server->scratch, kept + size);
    carry(connection, server->scratch + done, kept + size - done);
    return size;
}

static size_t read_some(struct connection *connection, size_t *asked)
{
    const struct intake *intake = &connection->intake;
    if (intake->left > 0 && intake->piece_size >= LARGE_PIECE)
        return read_payload(connection, asked);
    return (intake->reserved > 0 ? read_large_body : read_frames)(connection, asked);
}

static void check_stranger(struct connection *connection)
{
    struct error err = {0};
    if (connection->phase != PHASE_STRANGER)
        return;
    if (transport_detect_plain(&connection->transport))
        error_format(&err, ERROR_DENIED, "this port speaks TLS. Connect with tls://, not tcp://");
    else if (connection->transport.received > STRANGER_BYTES)
        error_format(&err, ERROR_LIMIT, "over %d KiB came before the welcome",
                     (int)(STRANGER_BYTES / KIB));
    if (err.code != ERROR_NONE)
        connection_fail(connection, 0, &err);
}

bool intake_serve(struct connection *connection)
{
    struct intake *intake = &connection->intake;
    double now = clock_now();
    if (intake->wait == WAIT_ROOM && connection->producer != NULL)
        connection->producer->back_pressure_seconds += now - connection->heard;
    connection->heard = now;
    intake->wait = WAIT_NONE;
    list_leave(&connection->queued);
    check_stranger(connection);

    size_t moved = may_go_on(connection) ? digest_carried(connection) : 0;
    bool drained = false;
    while (active(connection) && !drained && moved < TURN_BYTES) {
        size_t asked = 0;
        size_t size = read_some(connection, &asked);
        moved += size;
        drained = size < asked;
        check_stranger(connection);
    }
    if (connection->phase <= PHASE_OPEN && intake->wait != WAIT_NONE)
        list_append(&connection->server->waiting, &connection->queued);
    else if (connection->phase <= PHASE_OPEN && !drained)
        list_append(&connection->server->ready, &connection->queued);
    connection_touch(connection);
    return moved > 0;
}

/* Whoever gets something and must wait again goes behind those that got nothing. */
static void serve_waiting(struct server *server)
{
    struct link turn;
    struct link served;
    list_init(&turn);
    list_init(&served);
    list_append_all(&turn, &server->waiting);
    while (!list_empty(&turn)) {
        struct connection *connection = MEMBER_OF(turn.next, struct connection, queued);
        if (intake_serve(connection) && connection->phase <= PHASE_OPEN && !active(connection))
            list_append(&served, &connection->queued);
    }
    list_append_all(&server->waiting, &served);
}

void intake_serve_queues(struct server *server)
{
    if (server->changed) {
        server->changed = false;
        serve_waiting(server);
    }
    struct link turn;
    list_init(&turn);
    list_append_all(&turn, &server->ready);
    while (!list_empty(&turn))
        intake_serve(MEMBER_OF(turn.next, struct connection, queued));
}
