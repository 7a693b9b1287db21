/* With libver="latest", HDF5 2.0 writes layouts that earlier versions of libhdf5 refuse, although
 * the tiles are the same. A backport shows such a file in older terms, changing only its draft. */
#ifndef H5_BACKPORT_H
#define H5_BACKPORT_H

#include "daemon/h5/listing.h"

/* Backports those of the listed `objects` that need it and allow it, and then lists them anew. */
int h5_reader_backport(struct h5_reader *reader, struct h5_objects *objects, struct error *err);

#endif
