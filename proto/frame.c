#include "proto/frame.h"

#include "base/endian.h"
#include "base/hash.h"
#include "base/text.h"

#include <inttypes.h>

static const char magic[4] = {'H', '5', 'W', 'D'};

enum {
    AT_CHECK = 4,
    AT_ID = 8,
    AT_PAYLOAD_HASH = 16,
    AT_BODY_SIZE = 24,
    AT_PAYLOAD_SIZE = 28,
    AT_KIND = 32,
    PIECE_SIZE = 16,
    COMMIT_SIZE = 32,
    PART_SIZE = 12,
    ACK_SIZE = 8,
    WRITE_SIZE = 12,
};

static uint32_t checksum(const char *header, size_t body_size)
{
    return (uint32_t)XXH3_64bits(header + AT_ID, FRAME_HEADER_SIZE - AT_ID + body_size);
}

static bool sizes_suit(uint64_t kind, const struct frame *frame)
{
    switch (kind) {
    case FRAME_MESSAGE:
        return frame->payload_size <= READ_LIMIT;
    case FRAME_PIECE:
        return frame->body_size == PIECE_SIZE && frame->payload_size > 0;
    case FRAME_COMMIT:
        return frame->body_size >= COMMIT_SIZE && frame->payload_size == 0;
    case FRAME_ACK:
        return frame->body_size == ACK_SIZE && frame->payload_size == 0;
    case FRAME_WRITE:
        return frame->body_size > 0 && frame->body_size % WRITE_SIZE == 0 &&
               frame->body_size / WRITE_SIZE <= WRITE_COUNT_LIMIT &&
               frame->payload_size <= WRITE_LIMIT;
    default:
        return false;
    }
}

int frame_parse(const void *header, uint64_t body_limit, struct frame *frame, struct error *err)
{
    const char *at = header;
    if (memcmp(at, magic, sizeof magic) != 0)
        return error_set(err, ERROR_PROTOCOL, "these bytes are not the h5writerd protocol");
    uint64_t kind = load64(at + AT_KIND);
    *frame = (struct frame){.id = load64(at + AT_ID),
                            .body_size = load32(at + AT_BODY_SIZE),
                            .payload_size = load32(at + AT_PAYLOAD_SIZE),
                            .payload_hash = load64(at + AT_PAYLOAD_HASH)};
    if (!sizes_suit(kind, frame))
        return error_set(err, ERROR_PROTOCOL,
                         "malformed frame: kind %" PRIu64 ", body %" PRIu32 ", payload %" PRIu32,
                         kind, frame->body_size, frame->payload_size);
    frame->kind = (enum frame_kind)kind;
    if (frame->body_size > body_limit)
        return error_set(err, ERROR_LIMIT, "a message of %s is over the limit of %s",
                         text_size(frame->body_size).text, text_size(body_limit).text);
    return 0;
}

int frame_check(const void *header, const struct frame *frame, struct error *err)
{
    if (load32((const char *)header + AT_CHECK) != checksum(header, frame->body_size))
        return error_set(err, ERROR_PROTOCOL, "a frame was damaged on its way: wrong checksum");
    return 0;
}

/* NOLINTNEXTLINE(misc-no-recursion): bounded by `levels` */
static bool nests_within(json_t *value, int levels)
{
    if (levels == 0)
        return !json_is_object(value) && !json_is_array(value);
    for (size_t i = 0; i < json_array_size(value); i++)
        if (!nests_within(json_array_get(value, i), levels - 1))
            return false;
    for (void *at = json_object_iter(value); at != NULL; at = json_object_iter_next(value, at))
        if (!nests_within(json_object_iter_value(at), levels - 1))
            return false;
    return true;
}

int frame_parse_message(const void *body, size_t size, json_t **message, struct error *err)
{
    json_error_t why;
    *message = json_loadb(body, size, JSON_REJECT_DUPLICATES, &why);
    if (*message == NULL)
        return error_set(err, ERROR_PROTOCOL, "malformed message: %s", why.text);
    if (json_is_object(*message) && nests_within(*message, NESTING_LIMIT))
        return 0;
    json_decref(*message);
    *message = NULL;
    return error_set(err, ERROR_PROTOCOL, "a message must be an object, nested at most %d deep",
                     NESTING_LIMIT);
}

int frame_parse_piece(const void *body, struct piece *piece, struct error *err)
{
    const char *at = body;
    uint32_t kind = load32(at + 4);
    if (kind > PIECE_ENCODED_TILE)
        return error_set(err, ERROR_PROTOCOL, "malformed piece: kind %" PRIu32, kind);
    *piece = (struct piece){load32(at), (enum piece_kind)kind, load64(at + 8)};
    return 0;
}

int frame_parse_commit(const void *body, size_t size, struct commit *commit, struct error *err)
{
    const char *at = body;
    *commit = (struct commit){load64(at),      load64(at + 8),  load64(at + 16),
                              load32(at + 24), load32(at + 28), NULL};
    if (size != COMMIT_SIZE + (size_t)commit->part_count * PART_SIZE ||
        commit->flags > (COMMIT_REPLACE | COMMIT_APPEND))
        return error_set(err, ERROR_PROTOCOL, "malformed commit");
    commit->parts = memory_resize(NULL, commit->part_count * sizeof *commit->parts);
    at += COMMIT_SIZE;
    for (uint32_t i = 0; i < commit->part_count; i++, at += PART_SIZE)
        commit->parts[i] = (struct commit_part){load32(at), load64(at + 4)};
    return 0;
}

uint64_t frame_parse_ack(const void *body)
{
    return load64(body);
}

uint64_t writes_size(const struct writes *writes)
{
    uint64_t size = 0;
    vec_foreach (write, writes)
        size += write->size;
    return size;
}

int frame_parse_writes(const struct frame *frame, const void *body, struct writes *writes,
                       struct error *err)
{
    *writes = (struct writes){0};
    for (const char *at = body; at < (const char *)body + frame->body_size; at += WRITE_SIZE)
        vec_push(writes, (struct write){load64(at), load32(at + 8)});
    if (writes_size(writes) == frame->payload_size)
        return 0;
    vec_free(writes);
    return error_set(err, ERROR_PROTOCOL, "malformed write: its sizes are not its payload's");
}

/* Returns where the body goes. frame_end completes the frame once it is there. */
static char *frame_begin(struct buffer *out, struct frame frame)
{
    vec_reserve(out, FRAME_HEADER_SIZE + frame.body_size);
    char *at = out->items + out->count;
    memcpy(at, magic, sizeof magic);
    store64(at + AT_ID, frame.id);
    store64(at + AT_PAYLOAD_HASH, frame.payload_hash);
    store32(at + AT_BODY_SIZE, frame.body_size);
    store32(at + AT_PAYLOAD_SIZE, frame.payload_size);
    store64(at + AT_KIND, frame.kind);
    return at + FRAME_HEADER_SIZE;
}

static void frame_end(struct buffer *out)
{
    char *header = out->items + out->count;
    size_t body_size = load32(header + AT_BODY_SIZE);
    store32(header + AT_CHECK, checksum(header, body_size));
    out->count += FRAME_HEADER_SIZE + body_size;
}

void frame_add_text(struct buffer *out, uint64_t id, const char *text, size_t size,
                    const void *payload, uint32_t payload_size)
{
    struct frame frame = {FRAME_MESSAGE, id, (uint32_t)size, payload_size,
                          payload_size > 0 ? XXH3_64bits(payload, payload_size) : 0};
    memcpy(frame_begin(out, frame), text, frame.body_size);
    frame_end(out);
}

void frame_add_message(struct buffer *out, uint64_t id, const json_t *message, const void *payload,
                       uint32_t payload_size)
{
    char *text = json_dumps(message, JSON_COMPACT);
    if (text == NULL)
        abort();
    frame_add_text(out, id, text, strlen(text), payload, payload_size);
    free(text);
}

void frame_add_piece(struct buffer *out, uint64_t upload, const struct piece *piece,
                     uint32_t payload_size, uint64_t payload_hash)
{
    char *at = frame_begin(
        out, (struct frame){FRAME_PIECE, upload, PIECE_SIZE, payload_size, payload_hash});
    store32(at, piece->dataset);
    store32(at + 4, piece->kind);
    store64(at + 8, piece->plain_hash);
    frame_end(out);
}

void frame_add_commit(struct buffer *out, uint64_t id, const struct commit *commit)
{
    uint32_t size = COMMIT_SIZE + commit->part_count * PART_SIZE;
    char *at = frame_begin(out, (struct frame){FRAME_COMMIT, id, size, 0, 0});
    store64(at, commit->upload);
    store64(at + 8, commit->floor);
    store64(at + 16, commit->chunk);
    store32(at + 24, commit->flags);
    store32(at + 28, commit->part_count);
    at += COMMIT_SIZE;
    for (uint32_t i = 0; i < commit->part_count; i++, at += PART_SIZE) {
        store32(at, commit->parts[i].dataset);
        store64(at + 4, commit->parts[i].rows);
    }
    frame_end(out);
}

void frame_add_ack(struct buffer *out, uint64_t id, uint64_t chunk)
{
    store64(frame_begin(out, (struct frame){FRAME_ACK, id, ACK_SIZE, 0, 0}), chunk);
    frame_end(out);
}
