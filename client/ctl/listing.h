/* A table on standard output, in aligned columns. */
#ifndef CTL_LISTING_H
#define CTL_LISTING_H

#include "base/error.h"

struct listing;

/* The first `text_columns` are flush left, and the others flush right. */
struct listing *listing_new(size_t columns, size_t text_columns);
/* Adds the next cell, row by row. */
void listing_add(struct listing *listing, const char *format, ...) PRINTF_LIKE(2, 3);
/* Also frees it. */
void listing_print(struct listing *listing);

#endif
