/* Cuts one dataset's part of a chunk, given in C order, into the pieces of docs/protocol.md.
 *
 * It works on slabs: the shortest runs of the input that hold whole tiles. A slab that lies within
 * one write is not copied, and a tile that is all of its slab is not either. */
#ifndef CLIENT_CUTTER_H
#define CLIENT_CUTTER_H

#include "client/c/channel.h"
#include "client/c/dataset.h"

/* Sends a whole part, which must be whole rows. */
void cutter_send_part(const h5writer_dataset *dataset, uint64_t upload, struct channel *channel,
                      const char *bytes, size_t size);
/* Whether a part's bytes lie in its tiles in the order in which they are given. */
bool cutter_keeps_order(const h5writer_dataset *dataset);

/* For a part that comes in several writes. */
struct cutter;

struct cutter *cutter_new(const h5writer_dataset *dataset, uint64_t upload);
/* With `last`, these bytes end the part, which must be whole rows. */
void cutter_write(struct cutter *cutter, struct channel *channel, const char *bytes, size_t size,
                  bool last);
void cutter_free(struct cutter *cutter);

#endif
