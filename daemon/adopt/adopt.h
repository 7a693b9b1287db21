/* The `identify` and `adopt` of struct store_options, and their kin. Each parses the file in a
 * child process, and changes nothing. */
#ifndef ADOPT_ADOPT_H
#define ADOPT_ADOPT_H

#include "daemon/store/store.h"

/* What the user knows about a foreign file. Zeroed, every row that is stored counts. */
struct adopt_options {
    const char *done; /* a dataset with one number a row, which tells the finished ones */
    bool has_upto;
    uint64_t upto; /* only the rows below this count */
    uint64_t rows; /* of a chunk, or 0 to choose */
};

void adopt_identify(const char *path, struct file_identity *identity);
bool adopt_is_stitched(const char *path);
/* `context` is a struct adopt_options, or NULL. */
int adopt_file(void *context, const char *path, const struct catalog *old, struct catalog **catalog,
               json_t *notices, struct error *err);
/* The same, for a caller that only wants to know what a file holds. */
int adopt_read(const char *path, const struct adopt_options *options, const struct catalog *old,
               struct catalog **catalog, json_t *notices, struct error *err);
/* Returns 0 if `h5writerctl adopt`, with no option and no manifest in its way, would take the bytes
 * that the file has now. Otherwise `err` gives the cause, without the path and without advice to
 * run doctor: ERROR_CORRUPT if libhdf5 cannot read the file. Permissions are not looked at. */
int adopt_check(const char *path, struct error *err);

#endif
