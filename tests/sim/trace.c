#include "tests/sim/trace.h"

#include "base/text.h"

#include <setjmp.h>
#include <signal.h>
#include <stdio.h>
#include <unistd.h>

#include <cmocka.h>

static struct buffer trace;

/* The linker takes this in place of libbase's. */
void log_line(const char *format, ...)
{
    va_list args;
    va_start(args, format);
    char *line = text_vformat(format, args);
    va_end(args);
    buffer_printf(&trace, "%s\n", line);
    free(line);
}

size_t trace_size(void)
{
    return trace.count;
}

void trace_cut(size_t size)
{
    trace.count = size;
}

const char *trace_since(size_t size)
{
    return size < trace.count ? trace.items + size : "";
}

static void show_trace(int signal_number)
{
    (void)signal_number;
    ssize_t written = write(STDERR_FILENO, trace_since(0), trace.count);
    (void)written;
}

void trace_show_on_abort(void)
{
    (void)signal(SIGABRT, show_trace);
}

void trace_fail(const char *format, ...)
{
    (void)fwrite(trace_since(0), 1, trace.count, stderr);
    va_list args;
    va_start(args, format);
    (void)fprintf(stderr, "FAULT: %s\n", text_vformat(format, args));
    va_end(args);
    fail();
    abort();
}
