#include "client/ctl/output.h"

#include "base/log.h"
#include "base/os/os.h"
#include "base/text.h"

#include <limits.h>
#include <wchar.h>

PRINTF_LIKE(2, 0) static void print_line(FILE *stream, const char *format, va_list args)
{
    char *text = text_vformat(format, args);
    char *printable = text_printable(text);
    fprintf(stream, "%s\n", printable);
    free(printable);
    free(text);
}

void output_line(const char *format, ...)
{
    va_list args;
    va_start(args, format);
    print_line(stdout, format, args);
    va_end(args);
}

void output_note(const char *format, ...)
{
    va_list args;
    va_start(args, format);
    fflush(stdout); /* to keep the order where both go to one pipe */
    print_line(stderr, format, args);
    va_end(args);
}

void output_json(const json_t *result)
{
    json_dumpf(result, stdout, JSON_ENCODE_ANY);
    putchar('\n');
}

void output_result(const json_t *result, bool json, void (*print)(const json_t *result))
{
    if (json)
        output_json(result);
    else
        print(result);
}

void output_failure(const struct error *err, bool json)
{
    fflush(stdout);
    log_line("%s", err->message);
    if (json) {
        json_t *result = error_to_json(err);
        output_json(result);
        json_decref(result);
    }
}

const char *output_plural(uint64_t count)
{
    return count == 1 ? "" : "s";
}

unsigned output_width(FILE *stream)
{
    int width = os_terminal_width(fileno(stream));
    if (width < 0)
        return 0;
    return width > 0 ? (unsigned)width : 80;
}

/* The columns that printable text takes, as far as `most` of them. `*size` gets those bytes. */
static unsigned measure(const char *text, unsigned most, size_t *size)
{
    unsigned width = 0;
    for (*size = 0; text[*size] != '\0';) {
        wchar_t character = L'?';
        int length = mbtowc(&character, text + *size, (size_t)MB_CUR_MAX);
        unsigned columns = (unsigned)abs(wcwidth(character)); /* -1 if it is not known */
        if (width + columns > most)
            break;
        width += columns;
        *size += (size_t)MAX(length, 1);
    }
    return width;
}

int output_columns(const char *text)
{
    return (int)measure(text, UINT_MAX, &(size_t){0});
}

char *output_fit(const char *text, unsigned width)
{
    char *printable = text_printable(text);
    if ((unsigned)output_columns(printable) <= width)
        return printable;
    size_t size = 0;
    measure(printable, MAX(width, 1) - 1, &size);
    char *cut = text_format("%.*s…", (int)size, printable);
    free(printable);
    return cut;
}
