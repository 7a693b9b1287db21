/* What the user knows about a foreign file. */
#ifndef ADOPT_OPTIONS_H
#define ADOPT_OPTIONS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Zeroed, every row that is stored counts. */
struct adopt_options {
    const char *done; /* a dataset with one number a row, which tells the finished ones */
    bool has_upto;
    uint64_t upto; /* only the rows below this count */
    uint64_t rows; /* of a chunk, or 0 to choose */
};

static inline bool adopt_options_exclude(const struct adopt_options *options)
{
    return options->done != NULL || options->has_upto;
}

#endif
