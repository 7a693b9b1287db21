/* Builds a file whose datasets are views of the like-named ones in other files. */
#ifndef H5_VIRTUAL_H
#define H5_VIRTUAL_H

#include "daemon/h5/header.h"

/* What one file gives to one dataset. */
struct h5_share {
    size_t dataset; /* its position in the snapshot */
    const char *file;
    uint64_t length; /* of axis 0 in that file */
    const struct ranges *rows;
    uint64_t shift; /* how much further down those rows appear */
};

struct h5_shares {
    struct h5_share *items; /* by rising dataset */
    size_t count, capacity;
    uint64_t files;
};

/* As h5_build_header, but each dataset that is not a value is made of its shares. */
int h5_build_virtual(const struct snapshot *snapshot, const struct h5_shares *shares,
                     uint64_t address, struct h5_header *header, struct error *err);

#endif
