#include "client/ctl/listing.h"

#include "base/text.h"
#include "client/ctl/output.h"

struct listing {
    size_t columns, text_columns;
    VEC(char *) cells;
};

struct listing *listing_new(size_t columns, size_t text_columns)
{
    return memory_copy(&(struct listing){columns, text_columns, {0}}, sizeof(struct listing));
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
        int width = output_columns(listing->cells.items[i]);
        widths[i % listing->columns] = MAX(widths[i % listing->columns], width);
    }
    for (size_t i = 0; i < listing->cells.count; i++) {
        size_t column = i % listing->columns;
        char *cell = listing->cells.items[i];
        int padding = widths[column] - output_columns(cell);
        bool left = column < listing->text_columns;
        printf("%*s%s%*s%s", left ? 0 : padding, "", cell, left ? padding : 0, "",
               column + 1 < listing->columns ? "  " : "\n");
        free(cell);
    }
    free(widths);
    vec_free(&listing->cells);
    free(listing);
}
