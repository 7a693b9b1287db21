/* What a manifest says: a catalog, and the headers, starts and stops of the file. */
#ifndef STORE_HISTORY_H
#define STORE_HISTORY_H

#include "daemon/h5/header.h"
#include "daemon/store/manifest.h"

struct header {
    struct range blocks; /* copies of incomplete tiles, then the HDF5 metadata */
    uint64_t hash;       /* of those */
    uint64_t end;        /* the superblock's end address */
    uint64_t commit;     /* the last that it shows */
    uint8_t superblock[SUPERBLOCK_SIZE];
};

struct history {
    struct catalog *catalog;
    VEC(struct header) headers;
    size_t went_live; /* the last header that is known to have reached the superblock */
    bool doubted;     /* the file was cut while it was served, and not checked since */
    bool stopped;     /* cleanly, with this size and time */
    uint64_t stop_size, stop_time;
    uint32_t mode;  /* or else the file's permissions from before the daemon wrote */
    uint64_t inode; /* and which file it wrote to */
};

/* The caller frees the history, also after a failure. */
int history_read(struct manifest *manifest, struct history *history, struct error *err);
void history_free(struct history *history);

/* Each of these appends one operation and a comma to `text`. */
void history_write_header(struct buffer *text, const struct header *header);
void history_write_open(struct buffer *text, uint32_t mode, uint64_t inode);
void history_write_stop(struct buffer *text, const struct io_stat *file);
void history_write_doubt(struct buffer *text);
#define HISTORY_SIZE_LIMIT 256

#endif
