/* The lines that sum up a status, for `status` and `watch`. The caller frees each. */
#ifndef CTL_SUMMARY_H
#define CTL_SUMMARY_H

#include "client/ctl/command.h"
#include "client/ctl/progress.h"

#include <jansson.h>

/* The store, its size and who serves it. The folder is left out if `width` is set and too small. */
char *summary_title(const json_t *status, bool served, unsigned width);
/* How many chunks are committed. */
char *summary_count(const json_t *status);
/* The same with a bar and the pace. Adds the status to `progress`. */
char *summary_progress(const json_t *status, struct progress *progress, unsigned width);
/* What is missing, or that nothing is. */
char *summary_missing(const json_t *status);

/* The fingerprint, cut to fit `width` or else some lines. NULL if the run has none. */
char *summary_fingerprint(const json_t *status, unsigned width);

/* For the reply to a change: if the file could not be made to show it, says so. Gives the exit
 * status. */
int summary_warn_if_unshown(const struct invocation *call, const json_t *status);
/* Prints what the file does without on its file system, if anything. */
void summary_print_reductions(const json_t *status);

#endif
