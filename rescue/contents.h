/* Reads the values of a file's datasets: their bytes, through their filters, and on into the heaps.
 * A crash harms what was written last, so unless all is asked for, only the newest values are read,
 * within a budget that the datasets share. */
#ifndef RESCUE_CONTENTS_H
#define RESCUE_CONTENTS_H

#include "daemon/format/index.h"

/* The rows of a dataset whose stored bytes do not vouch for them. */
struct suspect_rows {
    struct ranges blank;      /* at the end of what is stored, with only fill or zeros */
    struct ranges wiped;      /* in zeros that also cover a damaged structure */
    struct ranges bad_values; /* they point into a damaged heap */
    struct ranges unreadable; /* the disk failed to read them */
    struct ranges unread;
    int read_error; /* the errno of `unreadable` */
};

struct contents;

/* `unclean` says that the last writer never closed the file. */
struct contents *contents_new(struct draft *draft, bool unclean, bool read_all);
void contents_free(struct contents *contents);

/* Reads a dataset, sets the states of its tiles, and adds to `rows`. */
void contents_check(struct contents *contents, struct index *index, struct suspect_rows *rows);
/* Reads one more tile, unless it has been read or cannot be. */
void contents_check_tile(struct contents *contents, struct index *index, struct found_tile *tile,
                         struct suspect_rows *rows);
/* For a dataset that has gained tiles: finds the blank rows of its last ones, and of those in which
 * the last flush fell. */
void contents_check_edges(struct contents *contents, struct index *index,
                          struct suspect_rows *rows);
/* Words for why not even --read-all can check a dataset, which the caller frees, or NULL. */
char *contents_obstacle(const struct array *array);

/* The name of the first attribute that points into a damaged heap, which the caller frees, or NULL.
 */
char *contents_find_damaged_attribute(struct contents *contents, const struct object *object);
/* The space of the heaps that were read. */
const struct ranges *contents_heap_space(const struct contents *contents);

#endif
