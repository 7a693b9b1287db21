/* libh5writer: sends chunks to h5writerd, which commits each durably to one HDF5 file.
 *
 *     cc job.c $(pkg-config --cflags --libs h5writer)
 *
 * A store, with its datasets and streams, is for one thread at a time and does not survive fork.
 * Open it once for each thread or process. The library starts no thread, raises no signal and
 * prints nothing. It aborts if memory runs out. */
#ifndef H5WRITER_H
#define H5WRITER_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* After any failure but H5WRITER_UNKNOWN, the store is as it was. */
typedef enum h5writer_result {
    H5WRITER_OK = 0,
    H5WRITER_REJECTED,    /* a bad argument, or a request that the daemon refuses */
    H5WRITER_CONFLICT,    /* the chunk has other bytes, or the store was rolled back meanwhile */
    H5WRITER_MISMATCH,    /* another name, shape, type or fingerprint than the store has */
    H5WRITER_NO_SPACE,    /* the disk is full */
    H5WRITER_UNSUPPORTED, /* not possible, or past a limit */
    H5WRITER_INCOMPLETE,  /* chunks are missing */
    H5WRITER_DENIED,      /* the token or the certificate is wrong */
    H5WRITER_UNAVAILABLE, /* no daemon answers */
    H5WRITER_UNKNOWN,     /* the daemon went away or its disk failed: it may have been stored */
    H5WRITER_CORRUPT,     /* the store is damaged */
} h5writer_result;

/* Describes this thread's latest failure. The text lasts until its next one. */
const char *h5writer_error(void);

/* Stores */

typedef struct h5writer h5writer;

/* Zero means the default, for every member. */
typedef struct h5writer_options {
    uint64_t total;          /* the number of chunks, if the shapes do not give it */
    const char *fingerprint; /* JSON text; a later run that gives another is refused */
    bool overwrite;          /* start afresh over any file, unless another producer is connected */
    const char *token;       /* for tcp:// and tls://; by default $H5WRITERD_TOKEN */
    const char *cafile;      /* certificates to trust for tls://, in place of the system's */
    double timeout;          /* seconds to go on without progress; 600, or negative for ever */
    const char *name;        /* the producer's label in `h5writerctl stats` */

    /* Both are called from within this library's functions, and must not call them. */
    void (*on_commit)(void *context, uint64_t chunk);   /* a chunk has become durable */
    void (*on_notice)(void *context, const char *text); /* something that the user should see */
    void *context;
} h5writer_options;

/* `target` is unix:///PATH, tcp://HOST:PORT, tls://HOST:PORT, or the path of a store. For a daemon
 * with --root, add the file: /NAME after a port, or ?file=NAME after a socket. For a path
 * that no daemon serves, a private one is started, which creates the store if need be. `options`
 * may be NULL. A connection that is lost later is made again, and requests are resent safely. */
h5writer_result h5writer_open(const char *target, const h5writer_options *options,
                              h5writer **store);
/* Flushes, then frees the store and its datasets whatever the result. End its streams first.
 * NULL is allowed. */
h5writer_result h5writer_close(h5writer *store);

/* Datasets */

/* It lasts until its store is closed. */
typedef struct h5writer_dataset h5writer_dataset;

#define H5WRITER_GROWS UINT64_MAX  /* as shape[0] */
#define H5WRITER_RAGGED UINT64_MAX /* as rows */

typedef struct h5writer_definition {
    const char *name;
    /* "int8" to "int64", "uint8" to "uint64", "float16" to "float64", "complex64", "complex128",
     * "bfloat16" or "bool"; a numpy code such as ">i2" or "|S12"; or a record type as the JSON of
     * the protocol. Bytes are stored as they are given, never converted. */
    const char *type;
    size_t rank;
    const uint64_t *shape;
    uint64_t rows;    /* of axis 0 in a chunk. With 0, chunk i is row i. */
    const void *fill; /* one element; NULL gives NaN for floats and otherwise zeros */
    size_t fill_size;
    /* NULL, "gzip" or "zstd". This library sends tiles plain, so only small and ragged chunks,
     * which the daemon compresses, take less room. */
    const char *compression;
} h5writer_definition;

/* Creates a dataset, or checks the one that is there. */
h5writer_result h5writer_require_dataset(h5writer *store, const h5writer_definition *definition,
                                         h5writer_dataset **dataset);
/* The same with the shape of its tiles, which h5py calls `chunks`. `tile` has `rank` numbers, or is
 * NULL to let the daemon choose. */
h5writer_result h5writer_require_tiled_dataset(h5writer *store,
                                               const h5writer_definition *definition,
                                               const uint64_t *tile, h5writer_dataset **dataset);
h5writer_result h5writer_find_dataset(h5writer *store, const char *name,
                                      h5writer_dataset **dataset);
/* The bytes of one row of axis 0, and the rows of a full chunk or H5WRITER_RAGGED. */
uint64_t h5writer_row_size(const h5writer_dataset *dataset);
uint64_t h5writer_chunk_rows(const h5writer_dataset *dataset);

/* Each sets an attribute of a dataset or group, or of the root if `path` is "". With rank 0 the
 * value is a scalar. */
h5writer_result h5writer_set_attribute(h5writer *store, const char *path, const char *name,
                                       const char *type, size_t rank, const uint64_t *shape,
                                       const void *data, size_t size);
h5writer_result h5writer_set_text_attribute(h5writer *store, const char *path, const char *name,
                                            const char *utf8);

/* Writing */

/* One dataset's part of a chunk: whole rows, in C order. */
typedef struct h5writer_array {
    const h5writer_dataset *dataset;
    const void *data;
    size_t size; /* in bytes */
} h5writer_array;

#define H5WRITER_REPLACE 1u /* a flag: allow other bytes for a chunk that is complete */

/* Commits the arrays as one chunk, all or none, and returns when they are durable. */
h5writer_result h5writer_put(h5writer *store, uint64_t chunk, const h5writer_array *arrays,
                             size_t count, unsigned flags);
/* The same, at one above the highest chunk. `chunk` receives that number, and may be NULL. A chunk
 * that leaves out a dataset is stored but not complete; on_notice hears of the first. */
h5writer_result h5writer_append(h5writer *store, const h5writer_array *arrays, size_t count,
                                uint64_t *chunk);

/* A pipelined put. It copies the arrays, and waits only while 4096 chunks or 64 MiB are on their
 * way. Small chunks that follow within a millisecond are held back to travel together, until a
 * later call, so call h5writer_wait before a long pause.
 *
 * If a submitted chunk fails, the next h5writer_submit, _wait, _flush, _finish or _close returns
 * that failure. h5writer_submit has then not taken its own chunk. */
h5writer_result h5writer_submit(h5writer *store, uint64_t chunk, const h5writer_array *arrays,
                                size_t count, unsigned flags);
/* Waits until every submitted chunk is durable. */
h5writer_result h5writer_wait(h5writer *store);
/* Also waits until the file shows them to readers. */
h5writer_result h5writer_flush(h5writer *store);

/* Streams, for a chunk that is too large for memory */

typedef struct h5writer_stream h5writer_stream;

h5writer_result h5writer_stream_begin(h5writer *store, uint64_t chunk, unsigned flags,
                                      h5writer_stream **stream);
/* Sends the next bytes, in C order and cut anywhere, of one dataset's part. They are not kept, so
 * a lost connection gives H5WRITER_UNAVAILABLE: begin the chunk again. A stream that has failed
 * cannot be committed. */
h5writer_result h5writer_stream_write(h5writer_stream *stream, const h5writer_dataset *dataset,
                                      const void *data, size_t size);
/* Each of these frees the stream. */
h5writer_result h5writer_stream_commit(h5writer_stream *stream);
void h5writer_stream_discard(h5writer_stream *stream);

/* Reading */

/* Room for one dataset's part of a chunk. */
typedef struct h5writer_buffer {
    const h5writer_dataset *dataset;
    void *data;      /* or NULL, to learn only the size */
    size_t capacity; /* of `data`, in bytes */
    size_t size;     /* receives the size of the part, also if it does not fit */
} h5writer_buffer;

/* Reads a committed chunk as whole rows in C order, and checks its checksums. The parts are never a
 * mix of before and after a replacement. After a failure the buffers hold nothing of use:
 *
 *     H5WRITER_INCOMPLETE   one of the datasets lacks the chunk
 *     H5WRITER_MISMATCH     a part does not fit
 *     H5WRITER_CORRUPT      the stored bytes are damaged
 *     H5WRITER_UNSUPPORTED  it has compressed tiles of its own, which this library cannot unpack */
h5writer_result h5writer_read(h5writer *store, uint64_t chunk, h5writer_buffer *buffers,
                              size_t count);

/* Resuming */

typedef struct h5writer_range {
    uint64_t first, last; /* inclusive */
} h5writer_range;

/* The chunks that are not complete, and those that are, ascending. Release `*ranges` with free().
 * h5writer_missing gives H5WRITER_UNSUPPORTED while the total is unknown. */
h5writer_result h5writer_missing(h5writer *store, h5writer_range **ranges, size_t *count);
h5writer_result h5writer_committed(h5writer *store, h5writer_range **ranges, size_t *count);
/* The same as if the store had only the datasets with these names. With none, all count. */
h5writer_result h5writer_missing_in(h5writer *store, const char *const *names, size_t name_count,
                                    h5writer_range **ranges, size_t *count);
h5writer_result h5writer_committed_in(h5writer *store, const char *const *names, size_t name_count,
                                      h5writer_range **ranges, size_t *count);
/* Lengthens or shortens the run to `total` chunks, in all its datasets, as one commit. It refuses
 * to cut off a committed chunk. `length` is 0, or the rows of axis 0 if the last chunk is to be
 * short. It first waits as h5writer_wait does. Datasets stay valid. */
h5writer_result h5writer_resize(h5writer *store, uint64_t total, uint64_t length);
/* Makes a chunk missing, and frees its space. */
h5writer_result h5writer_drop(h5writer *store, uint64_t chunk);
/* Flushes and marks the run complete, or gives H5WRITER_INCOMPLETE and names the gaps. `total`
 * may be 0 if the store knows it. */
h5writer_result h5writer_finish(h5writer *store, uint64_t total);
/* What `h5writerctl status --json` prints. Release `*json` with free(). */
h5writer_result h5writer_status(h5writer *store, char **json);

/* Sharing a run among producers */

#define H5WRITER_NO_CHUNK UINT64_MAX

/* Gives a chunk that the named datasets lack, or with no names any dataset, and that no producer
 * with the same names holds. It waits, past the timeout, while others hold all that is missing. At
 * the end it waits as h5writer_wait does, and gives H5WRITER_NO_CHUNK.
 *
 * A claim ends with the chunk's commit, with h5writer_release, or with its connection. It also ends
 * if the daemon hears nothing for its --peer-timeout, 30 s by default. A claim is no lock: once it
 * has ended, another producer may compute the chunk too. */
h5writer_result h5writer_claim(h5writer *store, const char *const *names, size_t name_count,
                               uint64_t *chunk);
/* Gives a claim up, for any producer to take. The names are those that it was made with. */
h5writer_result h5writer_release(h5writer *store, const char *const *names, size_t name_count,
                                 uint64_t chunk);
/* Keeps the claims, if it is called at least every 10 s while a chunk is computed. It is cheap, and
 * waits for no reply unless it must connect again to resend submitted chunks. Another thread may
 * call it for as long as yours leaves the store alone. */
void h5writer_keep_alive(h5writer *store);

#ifdef __cplusplus
}
#endif

#endif
