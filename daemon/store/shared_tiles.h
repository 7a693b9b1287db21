/* Copies the rows of small and ragged chunks into the tiles that they share. Commit thread only.
 *
 * Rows that no header has ever shown are filled where their tile lies. Any others are changed only
 * in a copy of the tile (I1), which has fill in all its gaps. */
#ifndef STORE_SHARED_TILES_H
#define STORE_SHARED_TILES_H

#include "daemon/store/upload.h"

/* The pieces of one chunk of one dataset, in order. */
struct pieces {
    struct stored_piece **items;
    size_t count, capacity;
};

/* For each tile that a chunk has rows in: its new address, or 0 to fill it where it lies. */
struct tile_moves {
    uint64_t *items;
    size_t count, capacity;
};

/* The hash of `size` bytes of pieces. A failure is the store's. */
int shared_digest(struct committer *committer, const struct pieces *pieces, uint64_t size,
                  uint64_t *digest, struct error *err);
/* Takes the space that writing `rows` needs. */
int shared_prepare(struct committer *committer, const struct dataset *dataset, struct range rows,
                   struct tile_moves *moves, struct error *err);
/* Once the catalog has the chunk: fills its tiles, and sets each move that it has used to 0. */
int shared_store(struct committer *committer, const struct dataset *dataset, struct range rows,
                 const struct pieces *pieces, struct tile_moves *moves, struct error *err);

enum scrubbed {
    SCRUB_NOT_NEEDED, /* every gap holds fill */
    SCRUB_MOVED,      /* to a copy in which they do, by a commit */
    SCRUB_NOT_DONE,   /* it cannot be read, or could not be moved */
};

/* Reads a tile, to make sure of the fill in its gaps. */
enum scrubbed shared_scrub(struct committer *committer, const struct dataset *dataset,
                           uint64_t number, bool may_move);

#endif
