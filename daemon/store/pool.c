#include "daemon/store/pool.h"

#include <assert.h>
#include <pthread.h>

struct pool {
    uint64_t held_limit, tile_limit;
    char *arena; /* of the buffers */
    char sink[POOL_SINK_SIZE];

    pthread_mutex_t lock; /* for the rest */
    VEC(struct waker *) wakers;
    VEC(char *) idle; /* the last is taken first, so a light load touches few pages */
    uint64_t held, held_by_submitted;
    bool starved;
};

struct pool *pool_new(uint64_t memory)
{
    assert(memory >= MINIMUM_MEMORY);
    struct pool *pool = memory_zeroed(sizeof *pool);
    pool->arena = memory_huge_pages(memory / 2);
    pool->held_limit = memory / 4;
    pool->tile_limit = memory / 4;
    pthread_mutex_init(&pool->lock, NULL);
    for (uint64_t i = memory / 2 / POOL_BUFFER_SIZE; i-- > 0;)
        vec_push(&pool->idle, pool->arena + i * POOL_BUFFER_SIZE);
    return pool;
}

void pool_free(struct pool *pool)
{
    if (pool == NULL)
        return;
    assert(pool->held == 0 && pool->wakers.count == 0);
    pthread_mutex_destroy(&pool->lock);
    vec_free(&pool->wakers);
    vec_free(&pool->idle);
    free(pool->arena);
    free(pool);
}

void pool_join(struct pool *pool, struct waker *waker)
{
    pthread_mutex_lock(&pool->lock);
    vec_push(&pool->wakers, waker);
    pthread_mutex_unlock(&pool->lock);
}

void pool_leave(struct pool *pool, struct waker *waker)
{
    pthread_mutex_lock(&pool->lock);
    for (size_t i = pool->wakers.count; i-- > 0;)
        if (pool->wakers.items[i] == waker)
            vec_erase(&pool->wakers, i, 1);
    pthread_mutex_unlock(&pool->lock);
}

uint64_t pool_tile_share(struct pool *pool)
{
    pthread_mutex_lock(&pool->lock);
    assert(pool->wakers.count > 0);
    uint64_t share = pool->tile_limit / pool->wakers.count;
    pthread_mutex_unlock(&pool->lock);
    return share;
}

/* It wakes them under the lock, so that no store leaves meanwhile. */
static void unlock_and_wake_the_starved(struct pool *pool)
{
    if (pool->starved)
        vec_foreach (waker, &pool->wakers)
            waker_wake(*waker);
    pool->starved = false;
    pthread_mutex_unlock(&pool->lock);
}

char *pool_take_buffer(struct pool *pool)
{
    pthread_mutex_lock(&pool->lock);
    char *buffer = pool->idle.count > 0 ? pool->idle.items[--pool->idle.count] : NULL;
    pool->starved = pool->starved || buffer == NULL;
    pthread_mutex_unlock(&pool->lock);
    return buffer;
}

void pool_return_buffer(struct pool *pool, char *buffer)
{
    pthread_mutex_lock(&pool->lock);
    vec_push(&pool->idle, buffer);
    unlock_and_wake_the_starved(pool);
}

char *pool_sink(struct pool *pool)
{
    return pool->sink;
}

enum hold pool_hold(struct pool *pool, uint64_t size)
{
    enum hold answer = HOLD_REFUSED;
    pthread_mutex_lock(&pool->lock);
    if (pool->held + size <= pool->held_limit) {
        pool->held += size;
        answer = HOLD_GRANTED;
    } else if (pool->held_by_submitted >= pool->held_limit / 4) {
        pool->starved = true;
        answer = HOLD_LATER;
    }
    pthread_mutex_unlock(&pool->lock);
    return answer;
}

void pool_note_submitted(struct pool *pool, uint64_t size)
{
    pthread_mutex_lock(&pool->lock);
    pool->held_by_submitted += size;
    pthread_mutex_unlock(&pool->lock);
}

void pool_release(struct pool *pool, uint64_t size, bool was_submitted)
{
    pthread_mutex_lock(&pool->lock);
    assert(size <= pool->held);
    pool->held -= size;
    pool->held_by_submitted -= was_submitted ? size : 0;
    unlock_and_wake_the_starved(pool);
}
