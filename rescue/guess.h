/* A writer that appends gets each tile placed after the one before, with index nodes in between.
 * So tiles that no node lists may be found in the unexplained space after their predecessor.
 *
 * Before the end of the last flush, the structures on the disk mark that space out. After it, the
 * nodes were allocated but never written, and show as gaps of zeros. Where those lie follows from
 * the kind of index, so each gap confirms the tiles before it, or contradicts them. */
#ifndef RESCUE_GUESS_H
#define RESCUE_GUESS_H

#include "rescue/streams.h"

/* The space in which tiles are looked for. */
struct terrain {
    struct draft *draft;
    const struct survivors *survivors;
    struct streams *streams;
    struct ranges *taken; /* it holds something else */
    struct ranges *data;  /* the part of that which is array data */
    const struct ranges *wiped;
};

struct guess_request {
    bool broken;     /* the index may lack tiles from before the last flush */
    bool open_ended; /* the dataset may have more rows than its header says */
    bool contested;  /* other datasets may have data there */
    bool sample;     /* only show whether there is anything */
};

struct guess {
    struct found_tiles tiles; /* the first may be a newer copy of the last one that is listed */
    bool partial;             /* what follows them does not fit, or the index lacks more */
};

/* Whether a dataset could have data that was written after the last flush. */
bool guess_has_room(const struct index *index);
/* The tiles that no node lists but that seem to lie in order. The caller frees them. */
struct guess guess_tiles(const struct index *index, const struct terrain *terrain,
                         struct guess_request request);
/* A compressed tile that was not full at the last flush moves when it grows, and leaves its place
 * to others. So if later tiles exist, it stands only if its fuller copy is among the first of them.
 * `rivals` is how many datasets may have those. */
bool guess_doubts_tile(const struct array *array, const struct found_tile *tile,
                       const struct terrain *terrain, size_t rivals);
/* Where contiguous data that has no place seems to start, or ADDRESS_NONE. */
uint64_t guess_contiguous(const struct array *array, const struct terrain *terrain);
/* For an index that lists nothing: the tiles of the leaves that nobody has, unless any is another's
 * data. The caller frees them. */
struct found_tiles guess_strays(const struct index *index, const struct terrain *terrain);

#endif
