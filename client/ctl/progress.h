/* Progress bars, with a rate and the time left. */
#ifndef CTL_PROGRESS_H
#define CTL_PROGRESS_H

#include <stdint.h>

struct progress;

/* Release it with free(). */
struct progress *progress_new(void);

/* Notes how far a job has come, in its own units and in bytes. */
void progress_record(struct progress *progress, uint64_t done, uint64_t bytes);
/* "BAR  LABEL   98 MiB/s   6 min left" in at most `width` columns. With a `width` or `total` of 0
 * it has no bar. The caller frees it. */
char *progress_line(const struct progress *progress, uint64_t total, const char *label,
                    unsigned width);

/* For a job that is counted in bytes: keeps a bar on standard error if that is a terminal, and
 * otherwise prints a line now and then. progress_end wipes the bar. */
void progress_show(struct progress *progress, uint64_t done, uint64_t total);
void progress_end(struct progress *progress);

#endif
