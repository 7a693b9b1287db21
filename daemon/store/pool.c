#include "daemon/store/pool.h"

#include <assert.h>
#include <pthread.h>

struct pool {
    struct waker *waker;
    char *arena; /* of the buffers */
    char sink[POOL_SINK_SIZE];

    pthread_mutex_t lock; /* for the rest */
    VEC(char *) idle;     /* the last is taken first, so a light load touches few pages */
    uint64_t held_limit, held, held_by_submitted;
    bool starved;
};

struct pool *pool_new(uint64_t buffer_bytes, uint64_t held_bytes, struct waker *waker)
{
    struct pool *pool = memory_zeroed(sizeof *pool);
    pool->waker = waker;
    pool->arena = memory_huge_pages(buffer_bytes);
    pool->held_limit = held_bytes;
    pthread_mutex_init(&pool->lock, NULL);
    for (uint64_t i = buffer_bytes / POOL_BUFFER_SIZE; i-- > 0;)
        vec_push(&pool->idle, pool->arena + i * POOL_BUFFER_SIZE);
    return pool;
}

void pool_free(struct pool *pool)
{
    assert(pool->held == 0);
    pthread_mutex_destroy(&pool->lock);
    vec_free(&pool->idle);
    free(pool->arena);
    free(pool);
}

static void unlock_and_wake_the_starved(struct pool *pool)
{
    bool starved = pool->starved;
    pool->starved = false;
    pthread_mutex_unlock(&pool->lock);
    if (starved)
        waker_wake(pool->waker);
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
