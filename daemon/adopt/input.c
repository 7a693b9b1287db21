#include "daemon/adopt/input.h"

#include "base/text.h"

void adopt_notice(const struct adoption_input *input, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    char *text = text_vformat(format, args);
    va_end(args);
    json_array_append_new(input->notices, text_json(text));
    free(text);
}
