/* One dataset under examination: which of its rows are there, and which of those were read. */
#ifndef RESCUE_PATIENT_H
#define RESCUE_PATIENT_H

#include "daemon/format/heaps.h"
#include "daemon/format/index.h"

/* What the datasets of one file share. */
struct examination {
    struct draft *draft;
    unsigned node_capacity;
    bool unclean;   /* the last writer never closed the file */
    bool read_all;  /* and not just the newest data */
    uint64_t spent; /* bytes of plain data and heaps that were read */
    struct heaps *heaps;
};

struct patient {
    char *path;
    struct array array;
    struct datatype type;
    bool type_known;
    struct index index;   /* of a tiled dataset */
    uint64_t salvaged;    /* tiles that libhdf5 would not find */
    uint64_t undecodable; /* tiles that were dropped for that */
    uint64_t stored_rows; /* nothing is stored from this row on */
    bool sparse;          /* some rows are stored in part */
    int read_error;       /* the errno of `unreadable` */

    /* Sets of rows. */
    struct ranges absent;     /* some part is not stored */
    struct ranges dropped;    /* in tiles that are not valid, and so are absent too */
    struct ranges blank;      /* at the end of what is stored, with only fill or zeros */
    struct ranges wiped;      /* in zeros that also cover a damaged structure */
    struct ranges stale;      /* in tiles that decode, but may be those of other rows */
    struct ranges bad_values; /* they point into a damaged heap */
    struct ranges unreadable; /* the disk failed to read them */
    struct ranges unread;
    struct ranges named; /* as missing, by the file itself */
    struct ranges inferred;
    struct ranges lost; /* and not yet named */

    bool later_attrs;   /* of a format that our libhdf5 does not know */
    uint64_t mark_rows; /* which a number in its attributes stands for, or 0 if that varies */
    uint64_t kept_rows; /* axis 0 after the repair */
};

/* Reads the type. Returns NULL if the sizes in the header agree with it, and otherwise words for
 * how they do not. The dataset must then be examined no further. */
const char *patient_read_type(struct draft *draft, struct patient *patient);
/* Words for what else in the header makes HDF5 2 refuse the dataset, or NULL. */
const char *patient_find_refusal(const struct patient *patient);
/* Reads the index and the contents. */
void patient_examine(struct examination *examination, struct patient *patient);
/* Takes out of the index the tiles that hold no values of their own: those that are not valid, and
 * stale ones at an address in `shared`, where another tile starts too. */
void patient_drop_tiles(struct patient *patient, const struct ranges *shared);
/* Works out the sets of rows, and `stored_rows`, from the tiles that it has now. Call it once. */
void patient_count_rows(const struct draft *draft, struct patient *patient);
void patient_free(struct patient *patient);

/* Whether its index has lost track of tiles, or its contiguous data is cut off. */
bool patient_is_broken(const struct draft *draft, const struct patient *patient);
bool patient_can_grow(const struct patient *patient);
bool patient_uses_heaps(const struct patient *patient);
/* Words for why not even --read-all can check its values, which the caller frees, or NULL. */
char *patient_obstacle(const struct patient *patient);
/* The rows that a tile covers. */
struct range patient_tile_rows(const struct patient *patient, uint64_t number);
/* How many whole rows of contiguous data lie before the end of the file. */
uint64_t patient_rows_on_disk(const struct draft *draft, const struct patient *patient);

/* In contents.c. The first sets the states of tiles, and adds to the sets of rows. */
void patient_read_contents(struct examination *examination, struct patient *patient);
/* Reads one more tile, unless it has been read or cannot be. */
void patient_read_tile(struct examination *examination, struct patient *patient,
                       struct found_tile *tile);
bool patient_can_decode(const struct patient *patient);

void zeros_mark_wiped(struct examination *examination, struct patient *patient,
                      const struct ranges *wiped);
void zeros_mark_unwritten(struct draft *draft, struct patient *patient);

/* The space in which guess.c must not look for tiles. */
struct no_tiles {
    const struct ranges *taken; /* it holds something else */
    const struct ranges *data;  /* the part of that which is array data */
    const struct ranges *wiped;
};

/* Adds tiles that no node lists but that seem to lie in order, and notes their rows as inferred.
 * Returns how many there are, or would be. */
uint64_t patient_guess(struct patient *patient, struct no_tiles space, bool accept);

#endif
