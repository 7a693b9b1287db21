/* The pieces of one commit, on their way from a socket to the disk. For the store's owner. */
#ifndef STORE_UPLOAD_H
#define STORE_UPLOAD_H

#include "daemon/store/store.h"

struct upload *upload_new(struct store *store);
/* Gives up an upload that was not submitted, at any point, and frees its space. */
void upload_discard(struct upload *upload);

/* Starts a piece, after all bytes of the last have come. A fault, such as a full disk or a wrong
 * hash, is kept for the commit to report, and further bytes are taken and dropped. */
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

#endif
