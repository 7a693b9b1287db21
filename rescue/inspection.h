/* One dataset under examination: which of its rows are there, and which of those were read. The
 * functions are called in the order in which they stand here. */
#ifndef RESCUE_INSPECTION_H
#define RESCUE_INSPECTION_H

#include "rescue/contents.h"
#include "rescue/guess.h"

/* What an inspection finds. The sets are of rows. */
struct row_census {
    bool broken;          /* its index has lost track of tiles, or its contiguous data is cut off */
    uint64_t salvaged;    /* tiles that libhdf5 would not find */
    uint64_t undecodable; /* tiles that were dropped for that */
    uint64_t stored_rows; /* nothing is stored from this row on */
    bool sparse;          /* some rows are stored in part */
    struct ranges absent; /* some part is not stored */
    struct ranges dropped; /* in tiles that are not valid, and so are absent too */
    struct ranges stale;   /* in tiles that decode, but may be those of other rows */
    struct ranges inferred;
    struct suspect_rows suspect;
};

struct inspection;

/* Takes over an array whose type has been read, and reads its index and its contents. */
struct inspection *inspection_new(struct draft *draft, unsigned node_capacity,
                                  struct contents *contents, struct array array);
/* Sets aside what holds no values of its own. That is the rows in `wiped` space, those that an
 * `unclean` file never got, the tiles that are not valid, and stale tiles at an address in
 * `shared`, where another tile starts too. */
void inspection_discount(struct inspection *inspection, const struct ranges *wiped,
                         const struct ranges *shared, bool unclean);
/* As guess_tiles. This step may be left out. */
uint64_t inspection_guess(struct inspection *inspection, struct no_tiles space, bool accept);
/* Completes the census. */
void inspection_count_rows(struct inspection *inspection);
void inspection_free(struct inspection *inspection);

/* As far as they are known. The index also leads to the array. */
const struct index *inspection_index(const struct inspection *inspection);
const struct row_census *inspection_census(const struct inspection *inspection);

#endif
