/* The uploads that clients have begun, and the sharing of the stores' buffers among them.
 *
 * An upload takes a buffer with its window, and keeps it while it is half filled. Once somebody
 * finds no buffer, those that have been held for long are written out and returned, so a slow
 * sender cannot stall the others. */
#ifndef SERVER_UPLOADS_H
#define SERVER_UPLOADS_H

#include "daemon/server/budget.h"
#include "daemon/server/loop.h"
#include "daemon/store/store.h"

/* One for the process, whose stores share their buffers. Release it with free(), once the loop has
 * ended. */
struct upload_pool *upload_pool_new(uv_loop_t *loop, struct budget *budget);

/* One for each client. Freeing discards what is open, and must come before the store closes. */
struct uploads *uploads_new(struct upload_pool *pool, struct store *store);
void uploads_free(struct uploads *uploads);
bool uploads_any(const struct uploads *uploads);

/* Begins a piece of the upload that the frame names, and opens that if need be. Fails if too many
 * are open. */
int uploads_begin_piece(struct uploads *uploads, const struct frame *frame,
                        const struct piece *piece, struct error *err);
/* upload_window and upload_received for that piece. `window` is the size that the first gave. */
bool uploads_window(struct uploads *uploads, void **bytes, size_t *size);
void uploads_received(struct uploads *uploads, size_t size, size_t window);

/* Hands one over to the caller, with how many bytes it has. NULL if no piece has opened it. */
struct upload *uploads_take(struct uploads *uploads, uint64_t id, uint64_t *bytes);
void uploads_discard(struct uploads *uploads, uint64_t id);

#endif
