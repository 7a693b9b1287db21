/* Where the tiles of a file's dataset lie. */
#ifndef H5_TILES_H
#define H5_TILES_H

#include "daemon/h5/listing.h"

/* Adds the stored tiles of a chunked or contiguous dataset to a table of struct tile, by number,
 * reading no array data. Fails with ERROR_CORRUPT unless they are those that libhdf5 would read. */
int h5_reader_tiles(struct h5_reader *reader, const struct h5_object *dataset, struct table *tiles,
                    struct error *err);
/* For the listing: cuts a contiguous dataset into tiles, each of which is one run of its bytes. */
void tiles_cut_contiguous(struct h5_object *dataset);

#endif
