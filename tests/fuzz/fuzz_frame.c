/* Any bytes as a stream of frames. Whatever parses must be written back as the same frame. */
#include "proto/frame.h"

#include <assert.h>

static void rewrite(const struct frame *frame, const uint8_t *body, struct buffer *out,
                    struct error *err)
{
    json_t *message;
    struct piece piece;
    struct commit commit;
    struct writes writes;
    if (frame->kind == FRAME_MESSAGE &&
        frame_parse_message(body, frame->body_size, &message, err) == 0) {
        frame_add_message(out, frame->id, message, NULL, 0);
        json_decref(message);
    } else if (frame->kind == FRAME_PIECE && frame_parse_piece(body, &piece, err) == 0) {
        frame_add_piece(out, frame->id, &piece, frame->payload_size, frame->payload_hash);
    } else if (frame->kind == FRAME_COMMIT &&
               frame_parse_commit(body, frame->body_size, &commit, err) == 0) {
        frame_add_commit(out, frame->id, &commit);
        free(commit.parts);
    } else if (frame->kind == FRAME_ACK) {
        frame_add_ack(out, frame->id, frame_parse_ack(body));
    } else if (frame->kind == FRAME_WRITE && frame_parse_writes(frame, body, &writes, err) == 0) {
        /* No C code sends these. The daemon relies on their bytes being the payload. */
        assert(writes.count > 0 && writes_size(&writes) == frame->payload_size &&
               frame->payload_size <= WRITE_LIMIT);
        vec_free(&writes);
    }
}

static void check_round_trip(const struct frame *frame, const uint8_t *body, struct error *err)
{
    struct buffer out = {0};
    rewrite(frame, body, &out, err);
    if (out.count > 0) {
        struct frame again;
        int failed =
            frame_parse(out.items, GIB, &again, err) || frame_check(out.items, &again, err);
        assert(!failed && again.kind == frame->kind && again.id == frame->id);
        assert(frame->kind == FRAME_MESSAGE ||
               memcmp(out.items + FRAME_HEADER_SIZE, body, frame->body_size) == 0);
    }
    vec_free(&out);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct error err = {0};
    struct frame frame;
    while (size >= FRAME_HEADER_SIZE &&
           frame_parse(data, size - FRAME_HEADER_SIZE, &frame, &err) == 0) {
        /* A fuzzer cannot find checksums, so the body is read whatever this says. */
        (void)frame_check(data, &frame, &err);
        check_round_trip(&frame, data + FRAME_HEADER_SIZE, &err);
        data += FRAME_HEADER_SIZE + frame.body_size;
        size -= FRAME_HEADER_SIZE + frame.body_size;
    }
    error_clear(&err);
    return 0;
}
