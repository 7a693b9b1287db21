/* An upload is the pieces of one commit, on their way from a socket to the disk.
 *
 * The owner fills it. A small piece of rows is held in memory. Any other goes through the pool's
 * buffers into unused space, where nothing names it until its commit (I1). The owner then submits
 * the upload with a call, or discards it. A fault, such as a full disk or a wrong hash, is kept for
 * the commit to report, and further bytes are taken and dropped. */
#ifndef STORE_UPLOAD_H
#define STORE_UPLOAD_H

#include "daemon/store/committer.h"
#include "proto/frame.h"

/* For the owner, who gets one from upload_new in store.h */

struct upload *upload_begin(struct committer *committer);
/* Gives up an upload that was not submitted, at any point, and frees its space. */
void upload_discard(struct upload *upload);

/* Starts a piece, after all bytes of the last have come. */
void upload_begin_piece(struct upload *upload, const struct piece *piece, uint32_t size,
                        uint64_t hash);
/* Where the piece's next bytes go: room for at least one, and for no more than it lacks. False
 * while there is no buffer: stop reading until the store's waker is called. */
bool upload_window(struct upload *upload, void **bytes, size_t *size);
/* Says how many bytes were put at the start of the window. */
void upload_received(struct upload *upload, size_t size);
/* Writes out a half-filled buffer and returns it to the pool, so that a slow or stalled sender
 * keeps nobody waiting. The piece goes on with the next upload_window. */
void upload_yield(struct upload *upload);

/* For the store. Each of these takes NULL for an upload without pieces. */

struct stored_piece {
    struct piece label;
    uint32_t size;
    uint64_t hash;
    char *memory; /* for a small piece of rows */
    /* For any other. That of a tile may lie within a block, whose rest is the tile's too. Set it
     * to 0 to keep the space when the upload ends. */
    uint64_t address;
};

/* Starts the writes that it has held back. Its last write then nudges the commit thread. */
void upload_note_submitted(struct upload *upload);
/* Whether all its writes have returned. Only then may the rest be called. */
bool upload_is_written(struct upload *upload);
/* Fails with whatever went wrong with the pieces. */
int upload_check(const struct upload *upload, struct error *err);
/* NULL past the last. */
struct stored_piece *upload_piece(const struct upload *upload, size_t index);
uint64_t upload_size(const struct upload *upload);
void upload_free(struct upload *upload);

#endif
