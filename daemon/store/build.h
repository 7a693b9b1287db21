/* The build thread's half of a publish: turns a snapshot into a header in unused space. */
#ifndef STORE_BUILD_H
#define STORE_BUILD_H

#include "daemon/h5/header.h"
#include "daemon/store/committer.h"

struct build {
    struct snapshot *snapshot;
    struct range room;      /* space that the build owns, and may trade for more */
    uint64_t metadata_size; /* that of the last header, and then of this one */
    struct header header;   /* at the start of `room` */
    double seconds;
    struct error error;
};

/* Writes the header, without a sync, or sets `error`. */
void build_header(const struct resources *resources, struct build *build);

#endif
