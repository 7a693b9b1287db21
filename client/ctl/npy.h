/* The header of a .npy file, versions 1 to 3. */
#ifndef CTL_NPY_H
#define CTL_NPY_H

#include "daemon/catalog/value.h"

#include <stdbool.h>

#define NPY_HEADER_LIMIT MIB

struct npy_header {
    json_t *type; /* in the protocol's form; the caller releases it */
    uint64_t element_size;
    size_t rank;
    uint64_t shape[RANK_LIMIT];
    bool fortran_order;
    uint64_t data_offset, data_size;
};

/* Whether these bytes are the start of a header, however short. */
bool npy_begins(const char *bytes, size_t size);
/* `bytes` is the start of the file: all of it, or at least NPY_HEADER_LIMIT bytes. */
int npy_parse(const char *bytes, size_t size, struct npy_header *header, struct error *err);

#endif
