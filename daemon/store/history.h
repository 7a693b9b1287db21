/* What a manifest says: a catalog, and the headers, starts and stops of the file. */
#ifndef STORE_HISTORY_H
#define STORE_HISTORY_H

#include "daemon/store/manifest.h"

/* A shared tile that a commit has made or moved. */
struct tile_move {
    uint64_t commit;
    uint32_t dataset;
    uint64_t number;
    struct tile from; /* zeroed if it has no place to go back to */
};

struct history {
    struct catalog *catalog;
    VEC(struct header) headers; /* at least one */
    size_t went_live;           /* the last header that is known to have reached the superblock */
    uint64_t compacted_size;    /* of the lines with which the manifest was born */
    bool cut_while_served;      /* and the file has not been checked since */
    bool stopped;               /* cleanly, with this size and time */
    uint64_t stop_size, stop_time;
    VEC(struct tile_move) moves; /* in order, for rewind.h */
    struct records carried;      /* since the file's last sync, under the last header */
    struct ranges free_at_stop;  /* where that was worth recording */
    uint32_t mode;               /* the file's permissions from before the last daemon wrote */
    uint64_t inode;              /* and which file it wrote to */
};

/* The caller frees the history, also after a failure. */
int history_read(struct manifest *manifest, struct history *history, struct error *err);
/* Reads it again, for a new catalog of the store as it was at that commit. */
int history_catalog_at(struct manifest *manifest, uint64_t commit, struct catalog **catalog,
                       struct error *err);
void history_free(struct history *history);

#endif
