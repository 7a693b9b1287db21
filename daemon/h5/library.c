#include "daemon/h5/library.h"

#include "base/workers.h"

#include <assert.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdio.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static _Thread_local unsigned entries; /* that this thread has not left yet */
static char reason[256];

static herr_t keep_innermost(unsigned depth, const H5E_error2_t *entry, void *context)
{
    (void)context;
    if (depth == 0 && entry->desc != NULL)
        (void)snprintf(reason, sizeof reason, "%s", entry->desc);
    return 0;
}

/* The next call into libhdf5, if only to close something, empties its error stack. */
static herr_t keep_reason(hid_t stack, void *context)
{
    return reason[0] != '\0' ? 0 : H5Ewalk2(stack, H5E_WALK_UPWARD, keep_innermost, context);
}

unsigned library_enter(void)
{
    static bool started;
    assert(!worker_is(WORKER_COMMIT) && "the commit thread never waits for libhdf5");
    if (entries++ > 0)
        return entries;
    pthread_mutex_lock(&lock);
    if (!started) {
        started = true;
        H5dont_atexit(); /* 1.10 crashes there after a failed close */
        /* No tile passes through a filter here, and a plugin would rewrite its parameters. */
        H5PLset_loading_state(0);
    }
    H5Eset_auto2(H5E_DEFAULT, keep_reason, NULL); /* is set for each thread */
    reason[0] = '\0';
    return entries;
}

void library_leave(const unsigned *depth)
{
    assert(*depth == entries);
    if (--entries > 0)
        return;
    H5Eclear2(H5E_DEFAULT);
    pthread_mutex_unlock(&lock);
}

void library_assert_entered(void)
{
    assert(entries > 0);
}

char *library_reason(void)
{
    library_assert_entered();
    keep_reason(H5E_DEFAULT, NULL); /* a failed iteration does not report itself */
    char *text = memory_string(reason[0] != '\0' ? reason : "libhdf5 gives no reason");
    reason[0] = '\0';
    H5Eclear2(H5E_DEFAULT);
    return text;
}

void library_explain(struct error *err, enum error_code code)
{
    char *text = library_reason();
    error_format(err, code, "%s", text);
    free(text);
}

void library_close(const hid_t *id)
{
    if (*id > 0)
        H5Idec_ref(*id);
}
