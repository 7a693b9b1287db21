/* Says what each object of a file is, as libhdf5 sees it. */
#ifndef H5_LISTING_H
#define H5_LISTING_H

#include "daemon/catalog/dataset.h"
#include "daemon/h5/reader.h"

enum h5_kind {
    H5_GROUP,
    H5_CHUNKED,
    H5_CONTIGUOUS,
    H5_COMPACT,
    H5_OTHER, /* a link, a named type, a virtual or external dataset, or what does not open */
};

struct h5_object {
    char *path; /* as the catalog has it: "" is the root */
    enum h5_kind kind;
    uint64_t address;  /* of its object header */
    json_t *attrs;     /* name -> value, with those named h5writerd_* */
    char *damage;      /* NULL, or why libhdf5 could not read all of it */
    char *obstacle;    /* NULL, or what a header of ours could not show, such as "a soft link" */
    bool later_format; /* than this libhdf5 reads, which is no damage */
    bool ordered;      /* it keeps its members or attributes in the order of their creation */

    /* The rest is for datasets. */
    json_t *type;    /* NULL if it holds references */
    json_t *filters; /* as in a description */
    bool varying;    /* its elements point into heaps */
    unsigned rank;
    uint64_t shape[RANK_LIMIT];
    uint64_t max_shape[RANK_LIMIT]; /* UINT64_MAX where unlimited */
    uint64_t tile[RANK_LIMIT];      /* chunked: its own; contiguous: a cut that we chose */
    uint64_t element_size;          /* in the file */
    uint64_t data_address;          /* contiguous: where it lies, or 0 if it was never written */
    struct buffer fill;             /* one element */
    bool fill_lost;                 /* it has a fill value that a header of ours cannot show */
    json_t *creation;               /* the "fill" and "fill_time" of creation.h */
};

struct h5_objects {
    struct h5_object *items;
    size_t count, capacity;
};

/* Lists all that can be reached, the root first and parents before children, going on past
 * damage. It reads no tile index. */
void h5_reader_list(struct h5_reader *reader, struct h5_objects *objects);
void h5_objects_free(struct h5_objects *objects);

/* Reads a whole dataset as a value. */
int h5_reader_value(struct h5_reader *reader, const struct h5_object *dataset, json_t **value,
                    struct error *err);

#endif
