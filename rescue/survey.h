/* Finds what is wrong with an HDF5 file that is not a store, and works out the bytes that mend it.
 *
 * The steps are survey_superblock, survey_objects, survey_space and survey_rows. Each takes the
 * results of those before it, adds to the report, and makes its changes in the draft. libhdf5 then
 * adds the attributes that name the lost rows. What the draft has in the end that the disk has not
 * is the repair. That is given up if any of it would land on array data.
 *
 * If those steps find something missing, their work is dropped. What they could not account for is
 * scanned (scan.h), the groups are linked anew from what survives (tree.h, doubts.h, relink.h), and
 * the steps run again on the result. Indexes then use the nodes that survive, and data that nothing
 * lists is inferred (like.h, survey_guesses.h). */
#ifndef RESCUE_SURVEY_H
#define RESCUE_SURVEY_H

#include "rescue/plan.h"

struct survey_request {
    uint64_t length;
    struct rescue_options options;
    bool thorough; /* scan however long that takes */
    bool crashes;  /* libhdf5 does, on the file as it is, so link its groups anew first */
    /* Gets the report so far, each time before libhdf5 has a chance to crash. */
    void (*checkpoint)(void *context, const json_t *report);
};

/* Fills in the plan, but for its old length. It fails only if the disk does, or if the healthy file
 * cannot be read. For a child process, whose exit releases what it holds. */
int survey_run(struct draft *draft, const struct survey_request *request, struct plan *plan,
               struct error *err);

#endif
