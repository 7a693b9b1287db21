/* The story of a simulated run, shown only if it fails. The store's log goes into it too. */
#ifndef SIM_TRACE_H
#define SIM_TRACE_H

#include "base/log.h"

#include <stddef.h>

/* log_line adds to the trace. trace_cut goes back to an earlier size. */
size_t trace_size(void);
void trace_cut(size_t size);
const char *trace_since(size_t size);
/* So that a failed assertion shows the trace too. */
void trace_show_on_abort(void);
/* Prints the trace and the message, and fails the test. */
__attribute__((format(printf, 1, 2), noreturn)) void trace_fail(const char *format, ...);

#endif
