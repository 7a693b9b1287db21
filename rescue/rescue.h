/* doctor and repair, for any HDF5 file. Each gives a report as in report.h, which the caller
 * releases. They fail only where they could not look, or were refused.
 *
 * A store is left to its own start, which knows from the manifest what it should hold (stores.h).
 * Any other file gets a plan (plan.h), which is a report and the bytes that would mend the file.
 * doctor prints the report. repair first makes the old and the new bytes durable in FILE.undo
 * (undo.h), and only then writes, the superblock last. So a file is untouched, partly repaired or
 * repaired, its own bytes tell which, and each of those can be taken back. No plan touches array
 * data, and neither command examines a file that is being written. */
#ifndef RESCUE_RESCUE_H
#define RESCUE_RESCUE_H

#include "daemon/adopt/child.h"

#include <stdbool.h>

struct rescue_options {
    bool guess;         /* infer the places of tiles that no index lists */
    bool read_all;      /* read all the data, not just the newest */
    bool discard_edits; /* of a store that another program has written to */
    const char *like;   /* a healthy file of the same program, or NULL. It needs `guess`. */
    /* Called while the file is scanned, unless it is NULL. */
    void (*show_scan)(void *context, uint64_t done, uint64_t total);
    void *context;
};

/* A program that calls these functions must give this and ADOPT_JOBS to child_main. */
extern const struct child_job rescue_survey_job;

int rescue_doctor(const char *path, const struct rescue_options *options, json_t **report,
                  struct error *err);
/* The report's "fixes" are what was done, and "beyond_repair" what is still wrong. */
int rescue_repair(const char *path, const struct rescue_options *options, json_t **report,
                  struct error *err);
int rescue_undo(const char *path, json_t **report, struct error *err);

#endif
