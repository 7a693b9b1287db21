/* Chunks that are at hand all at once, and so can be sent again after a lost connection. */
#ifndef CLIENT_PUT_H
#define CLIENT_PUT_H

#include "client/c/client.h"

/* h5writer_submit, with errors in our own form. */
int put_submit(h5writer *store, uint64_t chunk, const h5writer_array *arrays, size_t count,
               unsigned flags, struct error *err);

/* Fails on a flag that this release does not know. */
int put_check_flags(unsigned flags, struct error *err);

#endif
