#include "daemon/h5/library.h"

#include <pthread.h>
#include <stdbool.h>
#include <stdio.h>

static pthread_mutex_t turn = PTHREAD_MUTEX_INITIALIZER;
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

void library_enter(void)
{
    static bool started;
    pthread_mutex_lock(&turn);
    if (!started) {
        started = true;
        H5dont_atexit(); /* 1.10 crashes there after a failed close */
        /* No tile passes through a filter here, and a plugin would rewrite its parameters. */
        H5PLset_loading_state(0);
    }
    H5Eset_auto2(H5E_DEFAULT, keep_reason, NULL); /* is set for each thread */
    reason[0] = '\0';
}

void library_leave(void)
{
    H5Eclear2(H5E_DEFAULT);
    pthread_mutex_unlock(&turn);
}

char *library_reason(void)
{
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
