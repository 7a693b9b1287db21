/* Finds compressed tiles that no index lists. A gzip or zstd stream says where it ends, and proves
 * itself by decoding to just the size of a tile. Nothing in it says which tile it is. */
#ifndef RESCUE_STREAMS_H
#define RESCUE_STREAMS_H

#include "daemon/format/index.h"

struct stream {
    struct range space;
    uint64_t used_rows; /* how many come before the fill that ends it */
    uint64_t first_row; /* a hash, which an older copy of the tile shares */
};

struct streams;

struct streams *streams_new(struct draft *draft);
void streams_free(struct streams *streams);

/* Whether the tiles of a filtered dataset can be found at all. */
bool streams_suit(const struct array *array);
/* Gives the first of its tiles that starts within `starts`. False if there is none. */
bool streams_find(struct streams *streams, const struct array *array, struct range starts,
                  struct stream *stream);

#endif
