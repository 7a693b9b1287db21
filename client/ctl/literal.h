/* Python literals, as far as the header of a .npy file uses them. */
#ifndef CTL_LITERAL_H
#define CTL_LITERAL_H

#include "base/error.h"

#include <stdbool.h>

#define LITERAL_DEPTH_LIMIT 48

/* Parses dicts, lists, tuples, strings, whole numbers, True, False and None. Tuples become arrays.
 * The text is Latin-1 unless `utf8` is set. */
int literal_parse(const char *text, size_t size, bool utf8, json_t **value, struct error *err);

#endif
