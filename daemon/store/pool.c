#include "daemon/store/pool.h"

#include <assert.h>
#include <pthread.h>

/* The memory itself. */
struct supply {
    uint64_t held_limit, tile_limit;
    char *arena; /* of the buffers */
    char sink[POOL_SINK_SIZE];

    pthread_mutex_t lock; /* for the rest, and for the counts of each pool */
    VEC(struct pool *) stores;
    VEC(char *) idle; /* the last is taken first, so a light load touches few pages */
    uint64_t held;
    bool rationed, starved;
};

struct pool {
    struct supply *supply;
    struct waker *waker;
    uint64_t buffers, held, held_by_submitted;
};

struct pool *pool_new(uint64_t memory)
{
    assert(memory >= MINIMUM_MEMORY);
    struct supply *supply = memory_zeroed(sizeof *supply);
    supply->arena = memory_huge_pages(memory / 2);
    supply->held_limit = memory / 4;
    supply->tile_limit = memory / 4;
    pthread_mutex_init(&supply->lock, NULL);
    for (uint64_t i = memory / 2 / POOL_BUFFER_SIZE; i-- > 0;)
        vec_push(&supply->idle, supply->arena + i * POOL_BUFFER_SIZE);
    return memory_copy(&(struct pool){.supply = supply}, sizeof(struct pool));
}

void pool_free(struct pool *pool)
{
    if (pool == NULL)
        return;
    struct supply *supply = pool->supply;
    assert(supply->held == 0 && supply->stores.count == 0);
    pthread_mutex_destroy(&supply->lock);
    vec_free(&supply->stores);
    vec_free(&supply->idle);
    free(supply->arena);
    free(supply);
    free(pool);
}

static struct supply *lock(struct pool *pool)
{
    pthread_mutex_lock(&pool->supply->lock);
    return pool->supply;
}

static void unlock(struct supply *supply)
{
    pthread_mutex_unlock(&supply->lock);
}

void pool_ration(struct pool *pool)
{
    struct supply *supply = lock(pool);
    supply->rationed = true;
    unlock(supply);
}

struct pool *pool_join(struct pool *pool, struct waker *waker)
{
    struct supply *supply = lock(pool);
    struct pool *joined =
        memory_copy(&(struct pool){.supply = supply, .waker = waker}, sizeof *joined);
    vec_push(&supply->stores, joined);
    unlock(supply);
    return joined;
}

void pool_leave(struct pool *joined)
{
    struct supply *supply = lock(joined);
    for (size_t i = supply->stores.count; i-- > 0;)
        if (supply->stores.items[i] == joined)
            vec_erase(&supply->stores, i, 1);
    unlock(supply);
    free(joined);
}

uint64_t pool_tile_share(struct pool *pool)
{
    struct supply *supply = lock(pool);
    assert(supply->stores.count > 0);
    uint64_t share = supply->tile_limit / supply->stores.count;
    unlock(supply);
    return share;
}

/* How much a store may have of what the others leave. */
static uint64_t ration_of(const struct supply *supply, uint64_t left)
{
    return supply->rationed ? divide_up(left, 2) : left;
}

/* It wakes them under the lock, so that no store leaves meanwhile. */
static void unlock_and_wake_the_starved(struct supply *supply)
{
    if (supply->starved)
        vec_foreach (store, &supply->stores)
            waker_wake((*store)->waker);
    supply->starved = false;
    unlock(supply);
}

char *pool_take_buffer(struct pool *pool)
{
    struct supply *supply = lock(pool);
    char *buffer = NULL;
    if (pool->buffers < ration_of(supply, pool->buffers + supply->idle.count)) {
        buffer = supply->idle.items[--supply->idle.count];
        pool->buffers++;
    } else {
        supply->starved = true;
    }
    unlock(supply);
    return buffer;
}

void pool_return_buffer(struct pool *pool, char *buffer)
{
    struct supply *supply = lock(pool);
    pool->buffers--;
    vec_push(&supply->idle, buffer);
    unlock_and_wake_the_starved(supply);
}

bool pool_is_in_use(struct pool *pool)
{
    struct supply *supply = lock(pool);
    bool is_in_use = pool->buffers > 0;
    unlock(supply);
    return is_in_use;
}

char *pool_sink(struct pool *pool)
{
    return pool->supply->sink;
}

enum hold pool_hold(struct pool *pool, uint64_t size)
{
    enum hold answer = HOLD_REFUSED;
    struct supply *supply = lock(pool);
    uint64_t ration = ration_of(supply, supply->held_limit - (supply->held - pool->held));
    if (pool->held + size <= ration) {
        pool->held += size;
        supply->held += size;
        answer = HOLD_GRANTED;
    } else if (pool->held_by_submitted >= MAX(ration / 4, 1)) {
        supply->starved = true;
        answer = HOLD_LATER;
    }
    unlock(supply);
    return answer;
}

void pool_note_submitted(struct pool *pool, uint64_t size)
{
    struct supply *supply = lock(pool);
    pool->held_by_submitted += size;
    unlock(supply);
}

void pool_release(struct pool *pool, uint64_t size, bool was_submitted)
{
    struct supply *supply = lock(pool);
    assert(size <= pool->held);
    pool->held -= size;
    supply->held -= size;
    pool->held_by_submitted -= was_submitted ? size : 0;
    unlock_and_wake_the_starved(supply);
}
