/* What the client knows of a dataset, and definitions in the protocol's form. */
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
    struct buffer fill; /* one element */
};

/* Creates or checks a dataset, taking over the reference to its definition. */
int dataset_require(h5writer *store, json_t *definition, h5writer_dataset **dataset,
                    struct error *err);
int dataset_find(h5writer *store, const char *name, h5writer_dataset **dataset, struct error *err);
void dataset_free(h5writer_dataset *dataset);

/* How many rows `size` bytes are. Fails unless they are whole and fit in a chunk. */
int dataset_count_rows(const h5writer_dataset *dataset, uint64_t size, uint64_t *rows,
                       struct error *err);

/* The protocol's form of a type as h5writer_definition spells it, and of a shape. */
int dataset_type_json(const char *type, json_t **json, struct error *err);
json_t *dataset_shape_json(size_t rank, const uint64_t *shape);
json_t *dataset_bytes_json(const void *bytes, size_t size);

#endif
