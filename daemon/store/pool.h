/* The bounded memory for array bytes, which all the stores of a process share. Half of it is
 * buffers for writes, a quarter is for small pieces that are held until their commit, and a quarter
 * for the shared tiles that are being filled. Once anyone has been turned away, every store's owner
 * is woken when some comes back. For any thread. */
#ifndef STORE_POOL_H
#define STORE_POOL_H

#include "base/memory.h"
#include "daemon/store/waker.h"

#include <stdbool.h>

#define DEFAULT_MEMORY (64 * MIB)
#define MINIMUM_MEMORY (8 * MIB)
#define POOL_BUFFER_SIZE MIB
#define POOL_SINK_SIZE (64 * KIB)

enum hold {
    HOLD_GRANTED,
    HOLD_LATER, /* commits that were submitted will free some memory */
    HOLD_REFUSED,
};

struct pool *pool_new(uint64_t memory);
/* Every store must have left. Takes NULL. */
void pool_free(struct pool *pool);

/* A store is known by its waker. */
void pool_join(struct pool *pool, struct waker *waker);
void pool_leave(struct pool *pool, struct waker *waker);
/* The bytes of shared tiles that each store may keep. A store that has more, since another has
 * joined, gives them up when it next loads a tile. */
uint64_t pool_tile_share(struct pool *pool);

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
