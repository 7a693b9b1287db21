/* Tells the owner of a store, from any thread, that something is worth a look. */
#ifndef STORE_WAKER_H
#define STORE_WAKER_H

struct waker *waker_new(void);
void waker_free(struct waker *waker);

/* With a `wake` of NULL, nobody is told. It runs under locks, so it may not call the store. */
void waker_set(struct waker *waker, void (*wake)(void *context), void *context);
void waker_wake(struct waker *waker);

#endif
