/* I6: the first storage error of a store, after which it acknowledges nothing. For any thread. */
#ifndef STORE_FAILURE_H
#define STORE_FAILURE_H

#include "base/error.h"
#include "daemon/store/waker.h"

struct failure *failure_new(struct waker *waker);
void failure_free(struct failure *failure);

/* Fails the store for `err`, unless it has failed. Gives `err` the first failure; returns -1. */
int failure_set(struct failure *failure, struct error *err);
/* NULL, or the failure, which never changes. */
const struct error *failure_get(const struct failure *failure);
/* Returns 0, or fills `err` with the failure. */
int failure_check(const struct failure *failure, struct error *err);

#endif
