/* Metrics in Prometheus's text format. */
#ifndef SERVER_METRICS_H
#define SERVER_METRICS_H

#include "base/memory.h"

#include <jansson.h>

/* Whatever is NULL here, or is absent from an object, has no metric. */
struct metrics_source {
    const char *file;       /* for the label of that name */
    json_t *status, *stats; /* a store's replies to those requests */
    json_t *server;         /* the server's own counts; metrics.c has their keys */
    json_t *writer;         /* the entry of `file_list` for the h5py program that writes the file */
};

/* The caller frees the text. */
struct buffer metrics_format(const struct metrics_source *sources, size_t count);

#endif
