/* Plain data has no checksum, but space that was never written, or was wiped, reads as zeros. */
#ifndef RESCUE_ZEROS_H
#define RESCUE_ZEROS_H

#include "rescue/patient.h"

struct wiped_space {
    struct ranges all;
    struct ranges over_data; /* those runs that reach well into the known data */
};

/* Whether all of `space` holds zeros on the disk. */
bool zeros_fill(struct draft *draft, struct range space);
/* The runs of zeros that cover damage, as the draft has noted it. Where zeros have replaced a
 * structure, those around it are no data either. */
struct wiped_space zeros_find_wiped(struct draft *draft, const struct ranges *data);
/* Whether such runs cover more of `space` than its own first or last number explains. */
bool zeros_reach_into(const struct ranges *wiped, struct range space);
/* Marks the tiles and rows that touch such runs. */
void zeros_mark_wiped(struct examination *examination, struct patient *patient,
                      const struct ranges *wiped);
/* Adds to `blank` the rows at the end whose place on the disk seems never to have been written. */
void zeros_mark_unwritten(struct draft *draft, struct patient *patient);

#endif
