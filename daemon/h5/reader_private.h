/* The inside of a reader, shared by reader.c, listing.c and tiles.c. */
#ifndef H5_READER_PRIVATE_H
#define H5_READER_PRIVATE_H

#include "daemon/h5/driver.h"
#include "daemon/h5/reader.h"

struct h5_reader {
    struct medium medium;
    struct h5_reader_source source;
    hid_t file;
    int fd; /* if we opened it, or -1 */
    uint64_t bytes_read;
    /* A read into this member is not made: it only tells where the bytes lie. */
    struct range spied;
};

void reader_progress(const struct h5_reader *reader);
/* Cuts a contiguous dataset into tiles, each of which is one run of its bytes. */
void tiles_cut_contiguous(struct h5_object *dataset);

#endif
