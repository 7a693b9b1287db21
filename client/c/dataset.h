/* What the client knows of a dataset: the daemon's description of it, parsed. It never changes. */
#ifndef CLIENT_DATASET_H
#define CLIENT_DATASET_H

#include "base/error.h"
#include "base/memory.h"
#include "client/c/h5writer.h"

#define DATASET_RANK_LIMIT 32 /* HDF5's own */

struct h5writer_dataset {
    const h5writer *store;
    json_t *description;
    const char *name;
    uint32_t id;
    bool shared; /* chunks share tiles */
    size_t rank;
    uint64_t shape[DATASET_RANK_LIMIT]; /* shape[0] is not used */
    uint64_t tile[DATASET_RANK_LIMIT];
    uint64_t chunk_rows; /* or H5WRITER_RAGGED */
    uint64_t row_size;
    uint64_t columns;       /* tiles across axes 1 and up */
    uint64_t tile_row_size; /* bytes of one row within one tile */
    struct buffer fill;     /* one element */
};

/* Returns NULL unless it describes a dataset that has chunks. */
h5writer_dataset *dataset_from_description(json_t *description, struct error *err);
void dataset_free(h5writer_dataset *dataset);

/* Fails if a caller passed NULL, or a dataset of another handle. */
int dataset_check_owner(const h5writer_dataset *dataset, const h5writer *store, struct error *err);
/* How many rows `size` bytes are. Fails unless they are whole and fit in a chunk. */
int dataset_count_rows(const h5writer_dataset *dataset, uint64_t size, uint64_t *rows,
                       struct error *err);

#endif
