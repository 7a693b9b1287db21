/* Writing chunks: the functions of h5writer.h by the same names, with errors in our own form. */
#ifndef CLIENT_PUT_H
#define CLIENT_PUT_H

#include "client/c/client.h"

int put_submit(h5writer *store, uint64_t chunk, const h5writer_array *arrays, size_t count,
               unsigned flags, struct error *err);

int put_check_flags(unsigned flags, struct error *err);
int put_check_dataset(const h5writer *store, const h5writer_dataset *dataset, struct error *err);

int stream_begin(h5writer *store, uint64_t chunk, unsigned flags, h5writer_stream **stream,
                 struct error *err);
int stream_write(h5writer_stream *stream, const h5writer_dataset *dataset, const void *data,
                 size_t size, struct error *err);
int stream_commit(h5writer_stream *stream, struct error *err);

#endif
