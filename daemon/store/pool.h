/* The bounded memory of all uploads: buffers for writes, and small pieces that are held until their
 * commit. Whoever is turned away is woken when some comes back. For any thread. */
#ifndef STORE_POOL_H
#define STORE_POOL_H

#include "base/memory.h"
#include "daemon/store/waker.h"

#include <stdbool.h>

#define POOL_BUFFER_SIZE MIB
#define POOL_SINK_SIZE (64 * KIB)

enum hold {
    HOLD_GRANTED,
    HOLD_LATER, /* commits that were submitted will free some memory */
    HOLD_REFUSED,
};

struct pool *pool_new(uint64_t buffer_bytes, uint64_t held_bytes, struct waker *waker);
void pool_free(struct pool *pool);

/* NULL if all are in use. */
char *pool_take_buffer(struct pool *pool);
void pool_return_buffer(struct pool *pool, char *buffer);
/* Where bytes go that are to be dropped. */
char *pool_sink(struct pool *pool);

/* These only count bytes, which the caller allocates. Nobody is told to wait for uploads that are
 * unfinished, since they could block each other. */
enum hold pool_hold(struct pool *pool, uint64_t size);
void pool_note_submitted(struct pool *pool, uint64_t size);
void pool_release(struct pool *pool, uint64_t size, bool was_submitted);

#endif
