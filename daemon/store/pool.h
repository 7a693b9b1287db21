/* The bounded memory for array bytes, which all the stores of a process share. Half of it is
 * buffers for writes, a quarter is for small pieces that are held until their commit, and a quarter
 * for the shared tiles that are being filled. Once anyone has been turned away, every store's owner
 * is woken when some comes back. For any thread.
 *
 * Each store uses the memory through a pool of its own, from pool_join, which counts its part. */
#ifndef STORE_POOL_H
#define STORE_POOL_H

#include "base/memory.h"
#include "daemon/store/waker.h"

#include <stdbool.h>

#define DEFAULT_MEMORY (64 * MIB)
#define MINIMUM_MEMORY (8 * MIB)
/* A tile of 1 MiB that begins within a block still fits in one. */
#define POOL_BUFFER_SIZE (MIB + BLOCK)
#define POOL_SINK_SIZE (64 * KIB)

enum hold {
    HOLD_GRANTED,
    HOLD_LATER, /* this store's submitted commits will free some memory */
    HOLD_REFUSED,
};

struct pool *pool_new(uint64_t memory);
/* Every store must have left. Takes NULL. */
void pool_free(struct pool *pool);

/* From now on a store gets at most half of what the others leave, so that one whose disk hangs
 * cannot keep it all. For a process that serves many. */
void pool_ration(struct pool *pool);

/* Gives a store's own way to the same memory, which pool_leave frees. */
struct pool *pool_join(struct pool *pool, struct waker *waker);
void pool_leave(struct pool *joined);
/* The bytes of shared tiles that each store may keep. A store that has more, since another has
 * joined, gives them up at its next block_cache_flush. */
uint64_t pool_tile_share(struct pool *pool);

/* NULL if all are in use, or the store has its ration. */
char *pool_take_buffer(struct pool *pool);
void pool_return_buffer(struct pool *pool, char *buffer);
/* Whether this store has any buffer. */
bool pool_is_in_use(struct pool *pool);
/* Where bytes go that are to be dropped. */
char *pool_sink(struct pool *pool);

/* These only count bytes, which the caller allocates. Nobody is told to wait for uploads that are
 * unfinished, since they could block each other. */
enum hold pool_hold(struct pool *pool, uint64_t size);
void pool_note_submitted(struct pool *pool, uint64_t size);
void pool_release(struct pool *pool, uint64_t size, bool was_submitted);

#endif
