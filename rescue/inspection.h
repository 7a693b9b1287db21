/* One dataset under examination: which of its rows are there, and which of those were read. The
 * functions are called in the order in which they stand here. */
#ifndef RESCUE_INSPECTION_H
#define RESCUE_INSPECTION_H

#include "rescue/contents.h"

/* What an inspection finds. The sets are of rows. */
struct row_census {
    bool broken;          /* its index has lost track of tiles, or its contiguous data is cut off */
    uint64_t salvaged;    /* tiles that libhdf5 would not find */
    bool placed;          /* it has data in places that were inferred */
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

/* Takes over an array whose type has been read, and reads its index and its contents.
 * `survivors` is NULL before a scan. */
struct inspection *inspection_new(struct draft *draft, unsigned node_capacity,
                                  const struct survivors *survivors, struct contents *contents,
                                  struct array array);
/* Sets aside what holds no values of its own. That is the rows in `wiped` space, those that an
 * `unclean` file never got, the tiles that are not valid, and stale tiles at an address in
 * `shared`, where another tile starts too. */
void inspection_discount(struct inspection *inspection, const struct ranges *wiped,
                         const struct ranges *shared, bool unclean);
/* A node that lists a tile in `contested` space may be a deleted dataset's, in a place whose new
 * node was never written. The rows of all tiles that it can have listed then count as lost. */
void inspection_doubt_nodes(struct inspection *inspection, const struct ranges *contested);
/* These three may be left out. The first adds tiles, in place of any of the same number, and makes
 * the array long enough for them. The second gives contiguous data a place. The third has all rows
 * count as inferred. */
void inspection_infer_tiles(struct inspection *inspection, const struct found_tiles *tiles);
void inspection_infer_place(struct inspection *inspection, uint64_t address);
void inspection_doubt(struct inspection *inspection);
/* Has the rows of the tile at that position in the index count as lost, and may drop it too. */
void inspection_doubt_tile(struct inspection *inspection, size_t position, bool drop);
/* Completes the census. */
void inspection_count_rows(struct inspection *inspection);
void inspection_free(struct inspection *inspection);

/* As far as they are known. The index also leads to the array. */
const struct index *inspection_index(const struct inspection *inspection);
const struct row_census *inspection_census(const struct inspection *inspection);

#endif
