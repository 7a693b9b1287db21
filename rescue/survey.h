/* Finds what is wrong with an HDF5 file that is not a store, and works out the bytes that mend it.
 *
 * The steps are survey_superblock, survey_objects, survey_space and survey_rows. Each takes the
 * results of those before it, adds to the report, and makes its changes in the draft. libhdf5 then
 * adds the attributes that name the lost rows. What the draft has in the end that the disk has not
 * is the repair. That is given up if any of it would land on array data. */
#ifndef RESCUE_SURVEY_H
#define RESCUE_SURVEY_H

#include "rescue/plan.h"

/* Fills in the plan, but for its old length. It fails only if the disk does. Each time before
 * libhdf5 gets a chance to crash, it gives `checkpoint` the report so far. For a child process,
 * whose exit releases what it holds. */
int survey_run(struct draft *draft, const struct rescue_options *options,
               void (*checkpoint)(void *context, const json_t *report), void *context,
               struct plan *plan, struct error *err);

#endif
