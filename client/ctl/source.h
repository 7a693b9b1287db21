/* A .npy file, read as if it were in C order, in bounded memory. */
#ifndef CTL_SOURCE_H
#define CTL_SOURCE_H

#include "client/ctl/npy.h"

/* Bytes that are at hand, and where they start. */
struct source_span {
    struct buffer bytes;
    uint64_t start;
};

struct source {
    const char *path;
    int fd;
    uint64_t file_size;
    struct npy_header header;
    uint64_t row_size;
    uint64_t whole_rows;       /* fewer than shape[0] if the file was cut short */
    uint64_t bytes_after;      /* the array's end */
    bool array_follows;        /* those bytes begin with a header */
    struct source_span window; /* of the file */
    struct source_span block;  /* of the array in C order, for a file in Fortran order */
};

/* A file holds several arrays if numpy.save was called on it again. `array` chooses one, from 0.
 * Call source_close whatever the result. */
int source_open(const char *path, uint64_t array, struct source *source, struct error *err);
void source_close(struct source *source);

/* Replaces `out` with bytes of the array, which must lie within its whole rows. It is quickest
 * when offsets rise. */
int source_read(struct source *source, uint64_t offset, size_t size, struct buffer *out,
                struct error *err);

#endif
