/* Chunks that are sent as they are produced: the functions of h5writer.h by the same names, with
 * errors in our own form. Nothing is kept, so a stream lasts only as long as its connection. */
#ifndef CLIENT_STREAM_H
#define CLIENT_STREAM_H

#include "base/error.h"
#include "client/c/h5writer.h"

int stream_begin(h5writer *store, uint64_t chunk, unsigned flags, h5writer_stream **stream,
                 struct error *err);
int stream_write(h5writer_stream *stream, const h5writer_dataset *dataset, const void *data,
                 size_t size, struct error *err);
int stream_commit(h5writer_stream *stream, struct error *err);

#endif
