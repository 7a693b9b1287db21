/* The builder's half of a publish: turns a snapshot into a header in unused space. */
#ifndef STORE_BUILD_H
#define STORE_BUILD_H

#include "daemon/store/state.h"

struct build {
    struct job job;
    struct snapshot *snapshot;
    struct range room;      /* space that the build owns, and may trade for more */
    uint64_t metadata_size; /* that of the last header, and then of this one */
    struct header header;   /* at the start of `room` */
    double seconds, recorded_at;
    struct error error;
};

/* Writes the header, without a sync, or sets `error`. */
void build_header(struct store *store, struct build *build);

#endif
