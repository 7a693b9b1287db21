/* Decides which chunks count. */
#ifndef ADOPT_CHUNKS_H
#define ADOPT_CHUNKS_H

#include "daemon/adopt/layout.h"
#include "daemon/adopt/remnants.h"

/* What counts of one dataset. It is empty for a whole array. */
struct tally {
    const struct choice *choice;
    struct member *member;      /* the choice's */
    struct ranges stored_rows;  /* those that have all their tiles, and are not named as lost */
    struct ranges touched_rows; /* those that have any */
    struct ranges excluded;     /* the rows of the chunks that an option rules out */
    struct ranges chunks;       /* those that count */
    VEC(struct range) places;   /* of a ragged dataset: the rows of each of those */
    struct remnants remnants;
};

struct tallies {
    struct tally *items;
    size_t count, capacity;
};

/* Adds a tally for each choice, in their order. It may change the length and the fill value in a
 * member's schema. Free the tallies whatever it returns. */
int chunks_count(const struct adoption_input *input, const struct choices *choices,
                 struct tallies *tallies, struct error *err);
void tallies_free(struct tallies *tallies);
/* The chunks that count in every dataset that has chunks, as a new set. */
struct ranges tallies_common_chunks(const struct tallies *tallies);

#endif
