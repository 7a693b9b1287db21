/* Where one dataset's part of a chunk lies, as the daemon's reply to `locate` says, and how its
 * stored bytes go back into C order. There is no I/O here.
 *
 * The part is a list of *blocks*: its own tiles, or else its rows in each column of shared tiles.
 * Once a place has been parsed, its blocks cover the part, and none leads outside it. */
#ifndef CLIENT_PLACE_H
#define CLIENT_PLACE_H

#include "client/c/dataset.h"

struct place {
    const h5writer_dataset *dataset;
    const json_t *entry; /* borrowed from the reply */
    uint64_t start, rows;
    uint64_t size; /* of the part */
    uint64_t block_count;
    bool filtered; /* some tile is not stored plain */
};

struct block {
    uint64_t number;       /* of the tile or the column */
    uint64_t offset, size; /* the bytes to read from it */
    uint64_t first_row;    /* within the part */
    /* The hash of a tile, or at the last column that of all columns. NULL at the other columns, and
     * for adopted data that has no checksums yet. */
    const char *hash;
};

/* `entry` is one of the reply's `chunks`, and must outlast the place. */
int place_parse(const h5writer_dataset *dataset, const json_t *entry, struct place *place,
                struct error *err);
struct block place_block(const struct place *place, uint64_t index);

/* Copies bytes that begin `at` bytes into a plain block to where they belong in `part`, without the
 * padding of a tile that overhangs. */
void place_scatter(const struct place *place, const struct block *block, uint64_t at,
                   const char *bytes, size_t size, char *part);

#endif
