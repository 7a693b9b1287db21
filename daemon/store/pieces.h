/* An upload as the store sees it, once the owner has submitted it. */
#ifndef STORE_PIECES_H
#define STORE_PIECES_H

#include "base/hash.h"
#include "daemon/store/upload.h"

struct stored_piece {
    struct piece label;
    uint32_t size;
    uint64_t hash;
    char *memory;     /* for a small piece of rows */
    uint64_t address; /* for any other; set it to 0 to keep the space when the upload ends */
};

struct upload {
    struct store *store;
    VEC(struct stored_piece) pieces;
    uint64_t size, held_size;
    struct error error;

    /* The last piece's progress: the owner's. */
    uint32_t piece_size, received, written;
    struct write_job *buffer; /* holds the bytes that are received but not written */
    char *remainder;          /* or this does, after a yield */
    XXH3_state_t *hash;

    /* Under the store's lock. */
    unsigned jobs; /* in flight */
    bool submitted, discarded;
    struct error job_error;
};

/* The memory of all uploads: buffers for writes, and small pieces that wait for their commit. */
struct pool *pool_new(uint64_t buffer_bytes, uint64_t held_bytes);
void pool_free(struct pool *pool);

/* Call these two with the store's lock. Both take NULL. */
void upload_note_submitted(struct upload *upload);
static inline bool request_is_ready(const struct request *request)
{
    return request != NULL && (request->upload == NULL || request->upload->jobs == 0);
}

/* Fails with whatever went wrong with the pieces. */
int upload_check(const struct upload *upload, struct error *err);
void upload_free(struct upload *upload);

#endif
