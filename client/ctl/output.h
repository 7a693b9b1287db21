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
/* A result, as JSON or else through `print`. */
void output_result(const json_t *result, bool json, void (*print)(const json_t *result));
/* Why a command failed, on standard error and perhaps as JSON too. */
void output_failure(const struct error *err, bool json);

/* "" for one and "s" otherwise. */
const char *output_plural(uint64_t count);
/* The columns of the terminal behind `stream`, or 0 if it is not one. */
unsigned output_width(FILE *stream);
/* The columns that printable text takes. */
int output_columns(const char *text);
/* The printable form of `text`, cut to that many columns. The caller frees it. */
char *output_fit(const char *text, unsigned width);

#endif
