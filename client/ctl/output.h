/* What commands print. Results go to standard output and everything else to standard error. Each
 * line has its control characters escaped, so users' names can be passed as they are. */
#ifndef CTL_OUTPUT_H
#define CTL_OUTPUT_H

#include "base/error.h"
#include "base/memory.h"

#include <stdbool.h>
#include <stdio.h>

/* One line of the result, without its newline. */
void output_line(const char *format, ...) PRINTF_LIKE(1, 2);
/* One line on standard error. */
void output_note(const char *format, ...) PRINTF_LIKE(1, 2);
/* The result under --json, on one line. */
void output_json(const json_t *result);

/* "" for one and "s" otherwise. */
const char *output_plural(uint64_t count);
/* The columns of the terminal behind `stream`, or 0 if it is not one. */
unsigned output_width(FILE *stream);
/* The printable form of `text`, cut to that many columns. The caller frees it. */
char *output_fit(const char *text, unsigned width);

/* The count under `key` in a reply, or 0. */
uint64_t reply_count(const json_t *reply, const char *key);
/* The ranges under `key` as text, which the caller frees, or NULL if there are none. */
char *reply_ranges(const json_t *reply, const char *key);
/* Whether a dataset of the status is a whole array, without chunks. */
bool reply_is_whole(const json_t *dataset);

/* Aligned columns. Add the cells row by row; the first `text_columns` are flush left. */
struct listing {
    size_t columns, text_columns;
    VEC(char *) cells;
};

void listing_add(struct listing *listing, const char *format, ...) PRINTF_LIKE(2, 3);
/* Also empties it. */
void listing_print(struct listing *listing);

#endif
