/* What a repair of an HDF5 file that is not a store would do, as a survey in a child process finds.
 */
#ifndef RESCUE_PLAN_H
#define RESCUE_PLAN_H

#include "daemon/format/draft.h"
#include "rescue/rescue.h"

/* What other options would bring. */
struct advice {
    bool can_guess;     /* --guess would find more rows */
    bool guess_fits;    /* and what it would find looks like the work of an appending writer */
    bool can_read_more; /* --read-all would check more rows */
    bool lacks_headers; /* --like might find more datasets */
    bool has_strays;    /* much of what was scanned is still not accounted for */
    bool awaits_scan;   /* nothing is planned, since that takes a long scan */
};

struct plan {
    json_t *report;
    struct patches patches;
    uint64_t old_length;
    uint64_t new_length; /* 0 if there is nothing to do, or nothing that can be done */
    struct advice advice;
};

/* Only reads the file. Damage, also such as crashes libhdf5, is no failure but part of the report.
 * Unless it is `thorough`, it stops short of a long scan. Call plan_free whatever it returns. */
int plan_make(int fd, const struct rescue_options *options, bool thorough, struct plan *plan,
              struct error *err);
void plan_free(struct plan *plan);

#endif
