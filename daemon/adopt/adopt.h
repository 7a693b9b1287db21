/* Adoption turns an HDF5 file into a catalog whose tiles lie where the file has them, so that the
 * file can become a store without a copy of its data. The file may be foreign, a store that has
 * lost its manifest, or a store that another program has edited.
 *
 * adoption.h has the steps. They run in a child process (child.h), and only read the file. The
 * catalog comes back as the operations of a manifest, which are checked as those of any manifest
 * are, so a child that a bad file has confused cannot give an unsound catalog. A wrong guess about
 * which chunks are finished costs no value, since stored rows outside the chunks stay visible.
 *
 * Any thread may call these functions. Each waits for its child. */
#ifndef ADOPT_ADOPT_H
#define ADOPT_ADOPT_H

#include "daemon/adopt/child.h"
#include "daemon/adopt/options.h"
#include "daemon/store/store.h"

/* What a program that calls these functions must give to child_main. */
extern const struct child_job adopt_identify_job, adopt_read_job;
#define ADOPT_JOBS &adopt_identify_job, &adopt_read_job

/* The `identify` and `adopt` of struct store_options. `context` is a struct adopt_options, or NULL.
 */
void adopt_identify(const char *path, struct file_identity *identity);
int adopt_file(void *context, const char *path, const struct catalog *old, struct catalog **catalog,
               json_t *notices, struct error *err);
/* Returns 0 if `h5writerctl adopt`, with no option and no manifest in its way, would take the bytes
 * that the file has now. Otherwise `err` gives the cause, without the path and without advice to
 * run doctor: ERROR_CORRUPT if libhdf5 cannot read the file. Permissions are not looked at. */
int adopt_check(const char *path, struct error *err);

/* Gives what a file holds, and whether it has the marks of a store. */
int adopt_read(const char *path, struct catalog **catalog, bool *marked, struct error *err);
/* Whether `h5writerctl stitch` made the file. */
bool adopt_is_stitched(const char *path);

#endif
