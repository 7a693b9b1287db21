#include "base/log.h"

#include "base/os/os.h"
#include "base/text.h"

#include <stdio.h>

void log_line(const char *format, ...)
{
    va_list args;
    va_start(args, format);
    char *text = text_vformat(format, args);
    va_end(args);
    char *printable = text_printable(text);
    (void)fprintf(stderr, "%s: %s\n", os_program_name(), printable);
    free(printable);
    free(text);
}
