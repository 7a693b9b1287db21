/* A file driver that hands all of libhdf5's I/O to the caller. */
#ifndef H5_DRIVER_H
#define H5_DRIVER_H

#include "daemon/h5/library.h"

#include <stdbool.h>

/* The first member of whatever stands in for a file. */
struct medium {
    int (*read)(struct medium *medium, void *bytes, size_t size, uint64_t address);
    /* Both are NULL if it is only read. `allocate` alone decides where things lie. */
    int (*write)(struct medium *medium, const void *bytes, size_t size, uint64_t address);
    uint64_t (*allocate)(struct medium *medium, H5FD_mem_t type, uint64_t size);
    uint64_t length;
};

/* A file access list with which the next H5Fcreate or H5Fopen gets `medium`. */
hid_t driver_access(struct medium *medium);

#endif
