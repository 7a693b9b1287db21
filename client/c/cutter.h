/* Cuts one dataset's part of a chunk, given in C order, into the pieces of docs/protocol.md.
 *
 * It works on slabs: the shortest runs of the input that hold whole tiles. A slab that lies within
 * one write is not copied, and a tile that is all of its slab is not either. */
#ifndef CLIENT_CUTTER_H
#define CLIENT_CUTTER_H

#include "client/c/dataset.h"
#include "client/c/link.h"

struct cutter {
    const h5writer_dataset *dataset;
    uint64_t upload;
    size_t axis;        /* along which slabs follow one another */
    uint64_t step_size; /* bytes of one index of that axis */
    uint64_t position;  /* the index at which the next slab starts */
    bool direct;        /* a tile spans exactly the later axes */
    struct buffer slab; /* the start of a slab whose end has not come */
    struct buffer tile;
};

void cutter_init(struct cutter *cutter, const h5writer_dataset *dataset, uint64_t upload);
/* With `last`, these bytes end the part, which must be whole rows. */
void cutter_write(struct cutter *cutter, struct link *link, const char *bytes, size_t size,
                  bool last);
void cutter_clear(struct cutter *cutter);

#endif
