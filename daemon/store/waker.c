#include "daemon/store/waker.h"

#include "base/memory.h"

#include <pthread.h>

struct waker {
    pthread_mutex_t lock;
    void (*wake)(void *context);
    void *context;
};

struct waker *waker_new(void)
{
    struct waker *waker = memory_zeroed(sizeof *waker);
    pthread_mutex_init(&waker->lock, NULL);
    return waker;
}

void waker_free(struct waker *waker)
{
    pthread_mutex_destroy(&waker->lock);
    free(waker);
}

void waker_set(struct waker *waker, void (*wake)(void *context), void *context)
{
    pthread_mutex_lock(&waker->lock);
    waker->wake = wake;
    waker->context = context;
    pthread_mutex_unlock(&waker->lock);
}

void waker_wake(struct waker *waker)
{
    pthread_mutex_lock(&waker->lock);
    if (waker->wake != NULL)
        waker->wake(waker->context);
    pthread_mutex_unlock(&waker->lock);
}
