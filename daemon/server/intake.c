#include "daemon/server/intake.h"

#include "base/text.h"

#include <inttypes.h>

#define LARGE_PIECE (32 * KIB)
#define LEAST_LOOKAHEAD 512
#define GREETING_BODY (2 * KIB)
/* About what jansson takes for one value, however short its text. */
#define VALUE_COST 64

struct intake {
    struct connection *connection;
    const struct server_options *options;
    struct budget *budget;
    struct greeting *greeting;
    struct recipient client; /* nobody until the greeting has admitted it */

    struct buffer carried; /* read but not yet digested, from `offset` on */
    size_t offset;
    size_t counted;            /* how much of it is in ACCOUNT_CARRIED */
    size_t lookahead;          /* how much to read when the next bytes may be a header */
    uint32_t piece_size, left; /* of the payload that is arriving */
    uint32_t reserved;         /* in ACCOUNT_BODIES, for a large body that is arriving */
    double reserved_at;
};

/* It holds nothing between two calls of read_frames, and there is one thread. */
static char scratch[256 * KIB];

static bool is_greeted(const struct intake *intake)
{
    return intake->client.calls != NULL;
}

/* Returns the number of bytes that were taken, for the caller to pass on. */
static size_t wait_for_room(struct intake *intake)
{
    connection_pause(intake->connection, PAUSE_ROOM);
    return 0;
}

static bool may_go_on(struct intake *intake)
{
    if (!connection_is_reading(intake->connection))
        return false;
    if (is_greeted(intake))
        connection_pause(intake->connection, intake->client.calls->advance(intake->client.self));
    return connection_is_reading(intake->connection);
}

static void release_reserve(struct intake *intake)
{
    budget_release(intake->budget, ACCOUNT_BODIES, intake->reserved);
    intake->reserved = 0;
}

/* Keeps these bytes for the next turn, in place of what was kept. A large body has an account of
 * its own, and gets the room for all of it at once. */
static void carry(struct intake *intake, const char *bytes, size_t size)
{
    struct buffer old = intake->carried;
    size_t room = intake->reserved > 0 ? FRAME_HEADER_SIZE + intake->reserved : size;
    assert(size <= room);
    intake->carried = (struct buffer){size > 0 ? memory_resize(NULL, room) : NULL, size, room};
    intake->offset = 0;
    if (size > 0)
        memcpy(intake->carried.items, bytes, size);
    budget_release(intake->budget, ACCOUNT_CARRIED, intake->counted);
    intake->counted = intake->reserved > 0 ? 0 : size;
    budget_take(intake->budget, ACCOUNT_CARRIED, intake->counted);
    free(old.items);
}

/* An upper bound, found without parsing. */
static size_t count_values(const char *json, size_t size)
{
    size_t count = 1;
    for (size_t i = 0; i < size; i++)
        count += json[i] == ',' || json[i] == '[' || json[i] == '{';
    return count;
}

/* An error from a take_ function ends the connection. */
static int take_message(struct intake *intake, const struct frame *frame, const char *body,
                        struct error *err)
{
    size_t values = count_values(body, frame->body_size);
    uint64_t value_limit = intake->options->memory / (2 * VALUE_COST);
    if (values > value_limit) {
        error_format(err, ERROR_LIMIT,
                     "a message of %zu values is over the limit of %" PRIu64
                     ". Raise the daemon's --memory",
                     values, value_limit);
        connection_reject(intake->connection, frame->id, err);
        return 0;
    }
    json_t *message = NULL;
    if (frame_parse_message(body, frame->body_size, &message, err) != 0)
        return -1;
    int result = 0;
    if (!json_is_string(json_object_get(message, "op")))
        result = error_set(err, ERROR_PROTOCOL, "a message needs an 'op'");
    else if (!is_greeted(intake))
        intake->client = greeting_hear(intake->greeting, frame->id, message);
    else
        intake->client.calls->take_message(intake->client.self, frame, json_incref(message),
                                           values * VALUE_COST);
    json_decref(message);
    return result;
}

static int take_frame(struct intake *intake, const struct frame *frame, const char *header,
                      struct error *err)
{
    const char *body = header + FRAME_HEADER_SIZE;
    if (frame_check(header, frame, err) != 0)
        return -1;
    if (frame->kind == FRAME_MESSAGE)
        return take_message(intake, frame, body, err);
    if (intake->client.calls->take_frame(intake->client.self, frame, body, err) != 0)
        return -1;
    intake->piece_size = intake->left = frame->payload_size;
    if (frame->payload_size >= LARGE_PIECE) /* the next is likely large too: copy little of it */
        intake->lookahead = 0;
    return 0;
}

static int parse_header(const struct intake *intake, const char *header, struct frame *frame,
                        struct error *err)
{
    bool greeting = !is_greeted(intake);
    uint64_t limit = greeting ? GREETING_BODY : budget_limit(intake->budget, ACCOUNT_BODIES);
    if (frame_parse(header, limit, frame, err) != 0) {
        if (err->code != ERROR_LIMIT)
            return -1;
        return greeting ? error_wrap(err, "before the welcome")
                        : error_advise(err, "The limit is half of --memory");
    }
    if (greeting && frame->kind != FRAME_MESSAGE)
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
static size_t digest_frame(struct intake *intake, const char *bytes, size_t size)
{
    struct error err = {0};
    struct frame frame;
    if (size < FRAME_HEADER_SIZE)
        return 0;
    if (parse_header(intake, bytes, &frame, &err) != 0) {
        connection_fail(intake->connection, 0, &err);
        return 0;
    }
    if (is_greeted(intake) && intake->reserved == 0 &&
        !intake->client.calls->has_room(intake->client.self, &frame))
        return wait_for_room(intake);
    size_t whole = FRAME_HEADER_SIZE + (size_t)frame.body_size;
    if (size < whole) {
        if (intake->reserved == 0 && frame.body_size > SMALL_BODY) {
            intake->reserved = frame.body_size;
            intake->reserved_at = clock_now();
            budget_take(intake->budget, ACCOUNT_BODIES, frame.body_size);
        }
        return 0;
    }
    release_reserve(intake);
    if (take_frame(intake, &frame, bytes, &err) != 0)
        connection_fail(intake->connection, 0, &err);
    return whole;
}

static size_t digest_payload(struct intake *intake, const char *bytes, size_t size)
{
    void *window = NULL;
    size_t room = 0;
    if (!intake->client.calls->window(intake->client.self, &window, &room))
        return wait_for_room(intake);
    size = MIN(size, room);
    memcpy(window, bytes, size);
    intake->client.calls->received(intake->client.self, size, room);
    intake->left -= (uint32_t)size;
    return size;
}

/* may_go_on is also asked after the last frame, so that a barrier stops the very next read. */
static size_t digest(struct intake *intake, const char *bytes, size_t size)
{
    size_t done = 0;
    while (may_go_on(intake) && done < size) {
        size_t step = intake->left > 0 ? digest_payload(intake, bytes + done, size - done)
                                       : digest_frame(intake, bytes + done, size - done);
        if (step == 0)
            break;
        done += step;
    }
    return done;
}

static size_t digest_carried(struct intake *intake)
{
    if (intake->carried.count == 0)
        return 0;
    bool growing = intake->reserved > 0;
    size_t done = digest(intake, intake->carried.items + intake->offset,
                         intake->carried.count - intake->offset);
    intake->offset += done;
    size_t left = intake->carried.count - intake->offset;
    if (left == 0 || (connection_is_reading(intake->connection) && !growing))
        carry(intake, intake->carried.items + intake->offset, left);
    return done;
}

/* Each read_ function returns how many bytes came. */
static size_t read_payload(struct intake *intake)
{
    assert(intake->carried.count == 0);
    void *window = NULL;
    size_t room = 0;
    if (!intake->client.calls->window(intake->client.self, &window, &room))
        return wait_for_room(intake);
    size_t size = connection_read(intake->connection, window, room);
    intake->client.calls->received(intake->client.self, size, room);
    intake->left -= (uint32_t)size;
    return size;
}

static size_t read_large_body(struct intake *intake)
{
    struct buffer *body = &intake->carried;
    size_t size = connection_read(intake->connection, body->items + body->count,
                                  body->capacity - body->count);
    body->count += size;
    digest_carried(intake);
    return size;
}

static size_t read_frames(struct intake *intake)
{
    size_t kept = intake->carried.count; /* the start of one small frame */
    assert(intake->offset == 0 && kept < FRAME_HEADER_SIZE + SMALL_BODY);
    if (kept > 0)
        memcpy(scratch, intake->carried.items, kept);
    if (!is_greeted(intake) || budget_is_full(intake->budget, ACCOUNT_CARRIED))
        intake->lookahead = 0;
    size_t asked = MIN(MAX(intake->lookahead, LEAST_LOOKAHEAD), sizeof scratch - kept);
    size_t size = connection_read(intake->connection, scratch + kept, asked);
    if (size == asked)
        intake->lookahead = 4 * size;
    size_t done = digest(intake, scratch, kept + size);
    carry(intake, scratch + done, kept + size - done);
    return size;
}

/* The connection's handler */

static size_t on_read(void *owner)
{
    assert(loop_is_this_thread());
    struct intake *intake = owner;
    if (intake->left > 0 && intake->piece_size >= LARGE_PIECE)
        return read_payload(intake);
    return intake->reserved > 0 ? read_large_body(intake) : read_frames(intake);
}

static size_t on_resume(void *owner, double back_pressure)
{
    struct intake *intake = owner;
    if (is_greeted(intake) && intake->client.calls->count_back_pressure != NULL)
        intake->client.calls->count_back_pressure(intake->client.self, back_pressure);
    return may_go_on(intake) ? digest_carried(intake) : 0;
}

static bool is_midway(void *owner)
{
    const struct intake *intake = owner;
    return intake->client.calls->is_midway(intake->client.self) || intake->carried.count > 0;
}

/* A slow sender is left in peace until it keeps others waiting. */
static void check_time(void *owner)
{
    struct intake *intake = owner;
    double timeout = intake->options->peer_timeout;
    if (budget_is_full(intake->budget, ACCOUNT_BODIES) && intake->reserved > 0 &&
        clock_now() - intake->reserved_at > timeout) {
        struct error err = {0};
        error_format(&err, ERROR_LIMIT, "a message of %s took over %g s to arrive (--peer-timeout)",
                     text_size(intake->reserved).text, timeout);
        connection_fail(intake->connection, 0, &err);
    } else {
        intake->client.calls->check_time(intake->client.self, timeout);
    }
}

static void on_end(void *owner)
{
    struct intake *intake = owner;
    if (is_greeted(intake))
        intake->client.calls->end(intake->client.self);
    greeting_end(intake->greeting);
}

static void drop_input(void *owner)
{
    release_reserve(owner);
    carry(owner, NULL, 0);
}

static void on_close(void *owner)
{
    struct intake *intake = owner;
    assert(intake->carried.items == NULL && intake->reserved == 0);
    if (is_greeted(intake))
        intake->client.calls->free(intake->client.self);
    greeting_free(intake->greeting);
    free(intake);
}

void intake_start(struct connection *connection, struct folder *folder, const char *token,
                  const char *file)
{
    static const struct connection_handler handler = {
        .read = on_read,
        .resume = on_resume,
        .is_midway = is_midway,
        .check_time = check_time,
        .end = on_end,
        .drop_input = drop_input,
        .close = on_close,
    };
    struct intake intake = {
        .connection = connection,
        .options = folder_commons(folder)->options,
        .budget = connection_budget(connection),
        .greeting = greeting_new(connection, folder, token, file),
    };
    connection_set_owner(connection, &handler, memory_copy(&intake, sizeof intake));
}
