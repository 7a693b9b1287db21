/* Frames of the wire protocol: see docs/protocol.md. Pure functions, safe on any thread.
 *
 * A frame is a header, a body and a payload. A reader takes them in that order: frame_parse checks
 * the sizes before anything is allocated for them, frame_check compares the checksum of header and
 * body, and only then is the body parsed. The header carries a hash of the payload, which the
 * receiver compares, so that a payload can go from the socket to its place without a copy. */
#ifndef PROTO_FRAME_H
#define PROTO_FRAME_H

#include "base/error.h"
#include "base/memory.h"

#include <stdbool.h>

#define PROTOCOL_VERSION 1
/* Rises with each addition that an earlier daemon would ignore, and not refuse. */
#define PROTOCOL_REVISION 1
#define FRAME_HEADER_SIZE 40
/* The most bytes that one `read` returns. */
#define READ_LIMIT (4 * MIB)
/* The most bytes, and the most writes, in one write frame. */
#define WRITE_LIMIT (4 * MIB)
#define WRITE_COUNT_LIMIT 512
/* The deepest nesting of a message. */
#define NESTING_LIMIT 100

enum frame_kind {
    FRAME_MESSAGE = 1, /* a JSON body; a reply may have a payload */
    FRAME_PIECE = 2,   /* a struct piece and its bytes */
    FRAME_COMMIT = 3,  /* a struct commit */
    FRAME_ACK = 4,     /* the chunk that a commit stored */
    FRAME_WRITE = 5,   /* some struct write, and their bytes one after another */
};

struct frame {
    enum frame_kind kind;
    uint64_t id;
    uint32_t body_size;
    uint32_t payload_size;
    uint64_t payload_hash;
};

enum piece_kind {
    PIECE_ROWS = 0,         /* the next bytes of a chunk that shares its tiles */
    PIECE_TILE = 1,         /* the chunk's next own tile, plain */
    PIECE_ENCODED_TILE = 2, /* the same, passed through every filter of the dataset */
};

struct piece {
    uint32_t dataset;
    enum piece_kind kind;
    uint64_t plain_hash; /* of the tile before its filters */
};

enum commit_flag {
    COMMIT_REPLACE = 1,
    COMMIT_APPEND = 2,
};

struct commit_part {
    uint32_t dataset;
    uint64_t rows;
};

struct commit {
    uint64_t upload;
    uint64_t floor;
    uint64_t chunk;
    uint32_t flags;
    uint32_t part_count;
    struct commit_part *parts;
};

/* A write to a file that the client's libhdf5 lays out. One of size 0 sets the file's length. */
struct write {
    uint64_t offset;
    uint32_t size;
};

struct writes {
    struct write *items;
    size_t count, capacity;
};

uint64_t writes_size(const struct writes *writes);

/* Reads FRAME_HEADER_SIZE bytes. Refuses a body over `body_limit`, and sizes that do not suit the
 * frame's kind. */
int frame_parse(const void *header, uint64_t body_limit, struct frame *frame, struct error *err);
/* Checks the checksum of a header and the body that lies right behind it. */
int frame_check(const void *header, const struct frame *frame, struct error *err);

/* Each of these reads the body of a frame of its kind. */
int frame_parse_message(const void *body, size_t size, json_t **message, struct error *err);
int frame_parse_piece(const void *body, struct piece *piece, struct error *err);
/* On success the caller frees `commit->parts`. */
int frame_parse_commit(const void *body, size_t size, struct commit *commit, struct error *err);
uint64_t frame_parse_ack(const void *body);
/* On success there is at least one write, and the caller frees them. */
int frame_parse_writes(const struct frame *frame, const void *body, struct writes *writes,
                       struct error *err);

/* Each of these appends a header and a body to `out`. The caller sends any payload after them. */
void frame_add_message(struct buffer *out, uint64_t id, const json_t *message, const void *payload,
                       uint32_t payload_size);
/* The same for a message that is JSON text already. */
void frame_add_text(struct buffer *out, uint64_t id, const char *text, size_t size,
                    const void *payload, uint32_t payload_size);
void frame_add_piece(struct buffer *out, uint64_t upload, const struct piece *piece,
                     uint32_t payload_size, uint64_t payload_hash);
void frame_add_commit(struct buffer *out, uint64_t id, const struct commit *commit);
void frame_add_ack(struct buffer *out, uint64_t id, uint64_t chunk);

#endif
