#include "client/ctl/output.h"

#include "base/os/os.h"
#include "base/ranges.h"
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
        int length = mbtowc(&character, text + *size, MB_CUR_MAX);
        unsigned columns = (unsigned)abs(wcwidth(character)); /* -1 if it is not known */
        if (width + columns > most)
            break;
        width += columns;
        *size += (size_t)MAX(length, 1);
    }
    return width;
}

static int cell_width(const char *text)
{
    return (int)measure(text, UINT_MAX, &(size_t){0});
}

char *output_fit(const char *text, unsigned width)
{
    char *printable = text_printable(text);
    if ((unsigned)cell_width(printable) <= width)
        return printable;
    size_t size = 0;
    measure(printable, MAX(width, 1) - 1, &size);
    char *cut = text_format("%.*s…", (int)size, printable);
    free(printable);
    return cut;
}

bool reply_is_whole(const json_t *dataset)
{
    const char *rows = json_string_value(json_object_get(dataset, "rows"));
    return rows != NULL && strcmp(rows, "whole") == 0;
}

uint64_t reply_count(const json_t *reply, const char *key)
{
    return (uint64_t)json_integer_value(json_object_get(reply, key));
}

char *reply_ranges(const json_t *reply, const char *key)
{
    struct ranges set = {0};
    ranges_from_json(json_object_get(reply, key), &set);
    char *text = set.count > 0 ? ranges_text(&set) : NULL;
    vec_free(&set);
    return text;
}

void listing_add(struct listing *listing, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    char *text = text_vformat(format, args);
    va_end(args);
    vec_push(&listing->cells, text_printable(text));
    free(text);
}

void listing_print(struct listing *listing)
{
    int *widths = memory_zeroed(listing->columns * sizeof *widths);
    for (size_t i = 0; i < listing->cells.count; i++) {
        int width = cell_width(listing->cells.items[i]);
        widths[i % listing->columns] = MAX(widths[i % listing->columns], width);
    }
    for (size_t i = 0; i < listing->cells.count; i++) {
        size_t column = i % listing->columns;
        char *cell = listing->cells.items[i];
        int padding = widths[column] - cell_width(cell);
        bool left = column < listing->text_columns;
        printf("%*s%s%*s%s", left ? 0 : padding, "", cell, left ? padding : 0, "",
               column + 1 < listing->columns ? "  " : "\n");
        free(cell);
    }
    free(widths);
    vec_free(&listing->cells);
}
