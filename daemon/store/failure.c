#include "daemon/store/failure.h"

#include "base/memory.h"
#include "daemon/catalog/remedy.h"

#include <stdatomic.h>

struct failure {
    struct waker *waker;
    _Atomic(struct error *) first;
};

struct failure *failure_new(struct waker *waker)
{
    return memory_copy(&(struct failure){waker, NULL}, sizeof(struct failure));
}

static void error_free(struct error *err)
{
    if (err != NULL)
        error_clear(err);
    free(err);
}

void failure_free(struct failure *failure)
{
    error_free(failure->first);
    free(failure);
}

int failure_set(struct failure *failure, struct error *err)
{
    struct error *cause = memory_zeroed(sizeof *cause);
    error_format(cause, ERROR_STORAGE, "%s", err->message);
    remedy_set(cause, REMEDY_RESUME);
    struct error *none = NULL;
    if (!atomic_compare_exchange_strong(&failure->first, &none, cause))
        error_free(cause);
    waker_wake(failure->waker);
    return error_copy(err, failure_get(failure));
}

const struct error *failure_get(const struct failure *failure)
{
    return failure->first;
}

int failure_check(const struct failure *failure, struct error *err)
{
    const struct error *first = failure_get(failure);
    return first == NULL ? 0 : error_copy(err, first);
}
