#include "daemon/server/loop.h"

#include "base/log.h"
#include "base/text.h"

#include <inttypes.h>

/* A token bucket: this many lines are logged at once, and then one in so many seconds. */
#define LOG_BURST 20
#define LOG_SECONDS 10.0

static _Thread_local bool is_loop_thread;

/* A process has one log, so it has one bucket. */
static double tokens = LOG_BURST, refilled_at;
static uint64_t unlogged;

void loop_claim_thread(void)
{
    is_loop_thread = true;
}

bool loop_is_this_thread(void)
{
    return is_loop_thread;
}

void loop_log_limited(const char *format, ...)
{
    assert(loop_is_this_thread());
    double now = clock_now();
    tokens = MIN(LOG_BURST, tokens + (now - refilled_at) / LOG_SECONDS);
    refilled_at = now;
    if (tokens < 1) {
        unlogged++;
        return;
    }
    tokens--;
    va_list args;
    va_start(args, format);
    char *text = text_vformat(format, args);
    va_end(args);
    if (unlogged > 0)
        log_line("%s (after %" PRIu64 " events that were not logged)", text, unlogged);
    else
        log_line("%s", text);
    unlogged = 0;
    free(text);
}
