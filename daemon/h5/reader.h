/* Reads the metadata of any HDF5 file through libhdf5, taking no lock and writing nothing. A bad
 * file can crash libhdf5, so use this in a child process. One reader is open at a time. */
#ifndef H5_READER_H
#define H5_READER_H

#include "daemon/catalog/dataset.h"

/* The bytes that libhdf5 is shown, which need not be those on the disk. */
struct h5_reader_source {
    /* Fills all of `bytes`, with zeros past the end, or returns -1. */
    int (*read)(void *context, void *bytes, size_t size, uint64_t address);
    void *context;
    uint64_t length;
    void (*progress)(void); /* or NULL; called often, but not while libhdf5 goes in circles */
};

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

struct h5_reader;

/* Fails with ERROR_CORRUPT and libhdf5's reason. The source must outlive the reader. */
int h5_reader_open(const struct h5_reader_source *source, struct h5_reader **reader,
                   struct error *err);
int h5_reader_open_path(const char *path, void (*progress)(void), struct h5_reader **reader,
                        struct error *err);
void h5_reader_close(struct h5_reader *reader);

/* Lists all that can be reached, the root first and parents before children, going on past
 * damage. It reads no tile index. */
void h5_reader_list(struct h5_reader *reader, struct h5_objects *objects);
void h5_objects_free(struct h5_objects *objects);

/* Adds the stored tiles of a chunked or contiguous dataset to a table of struct tile, by number,
 * reading no array data. Fails if the index is damaged, keeping the tiles that it found. */
int h5_reader_tiles(struct h5_reader *reader, const struct h5_object *dataset, struct table *tiles,
                    struct error *err);
/* Reads a whole dataset as a value. */
int h5_reader_value(struct h5_reader *reader, const struct h5_object *dataset, json_t **value,
                    struct error *err);
/* Reads the file itself. */
int h5_reader_bytes(struct h5_reader *reader, void *bytes, size_t size, uint64_t address,
                    struct error *err);

#endif
