/* A .npy file, read as if it were in C order, in bounded memory. */
#ifndef CTL_SOURCE_H
#define CTL_SOURCE_H

#include "client/ctl/npy.h"

/* The array that was chosen, and what the file has of it and after it. */
struct source_array {
    const char *path;
    struct npy_header header;
    uint64_t row_size;
    uint64_t whole_rows;  /* fewer than shape[0] if the file was cut short */
    uint64_t bytes_after; /* the array's end */
    bool array_follows;   /* those bytes begin with a header */
};

struct source;

/* A file holds several arrays if numpy.save was called on it again. `array` chooses one, from 0.
 * Call source_close whatever the result. That also takes NULL. */
int source_open(const char *path, uint64_t array, struct source **opened, struct error *err);
void source_close(struct source *source);
/* It lasts as long as the source. */
const struct source_array *source_array(const struct source *source);

/* Replaces `out` with bytes of the array, which must lie within its whole rows. It is quickest
 * when offsets rise. */
int source_read(struct source *source, uint64_t offset, size_t size, struct buffer *out,
                struct error *err);

#endif
