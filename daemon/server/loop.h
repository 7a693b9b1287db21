/* The one thread on which the whole server runs, and its log. */
#ifndef SERVER_LOOP_H
#define SERVER_LOOP_H

#include "base/clock.h"
#include "base/error.h"

#include <assert.h>
#include <stdbool.h>
#include <uv.h>

/* Makes the calling thread the loop's. The entry points of each part assert that they are on it. */
void loop_claim_thread(void);
bool loop_is_this_thread(void);

/* Logs what a peer can cause at will, and so only a few lines a minute of it. */
void loop_log_limited(const char *format, ...) PRINTF_LIKE(1, 2);

#endif
