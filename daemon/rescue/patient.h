/* One dataset under examination: which of its rows are there. */
#ifndef RESCUE_PATIENT_H
#define RESCUE_PATIENT_H

#include "daemon/rescue/index.h"

struct examination {
    struct draft *draft;
    unsigned node_capacity;
    bool unclean;  /* the last writer never closed the file */
    bool read_all; /* decompress every tile, not just the newest */
};

struct patient {
    char *path;
    struct array array;
    struct index index;   /* of a tiled dataset */
    uint64_t salvaged;    /* tiles that libhdf5 would not find */
    uint64_t undecodable; /* tiles that were dropped for that */
    bool unchecked;       /* its filters are not ones that we read */
    struct ranges absent; /* rows of which some part is not stored */
    struct ranges blank;  /* rows at the end of what is stored that hold only fill or zeros */
    uint64_t stored_rows; /* nothing is stored from this row on */

    bool later_attrs;       /* of a format that our libhdf5 does not know */
    uint64_t mark_rows;     /* which a number in its attributes stands for, or 0 if that varies */
    struct ranges named;    /* as missing, by the file itself */
    struct ranges inferred; /* rows */
    struct ranges lost;     /* and not yet named */
    uint64_t kept_rows;     /* axis 0 after the repair */
};

/* Reads the index of `patient->array`, and checks its newest tiles. */
void patient_examine(const struct examination *examination, struct patient *patient);
/* Adds to `blank` the rows at the end whose place on the disk seems never to have been written. */
void patient_find_zeros(struct draft *draft, struct patient *patient);
/* Works out `absent` and `stored_rows` from the tiles that it has now. */
void patient_count_rows(const struct draft *draft, struct patient *patient);
/* Whether its index must be rebuilt, or its contiguous data is cut off. */
bool patient_is_broken(const struct draft *draft, const struct patient *patient);
bool patient_can_grow(const struct patient *patient);
/* The rows that a tile covers. */
struct range patient_tile_rows(const struct patient *patient, uint64_t number);
void patient_free(struct patient *patient);

/* Adds tiles that no node lists but that seem to lie in order, and notes their rows as inferred.
 * `taken` is the space known to hold something else. Returns how many there are, or would be. */
uint64_t patient_guess(struct patient *patient, const struct ranges *taken, bool accept);

#endif
