/* Finds the rows whose zeros are no data: those that were wiped, and those never written. */
#ifndef RESCUE_BLANKS_H
#define RESCUE_BLANKS_H

#include "rescue/contents.h"

/* Adds to `rows->wiped` those that touch runs of zeros which also cover damage. */
void blanks_find_wiped(struct contents *contents, struct index *index, const struct ranges *wiped,
                       struct suspect_rows *rows);
/* Adds to `blank` the rows at the end whose place on the disk seems never to have been written. */
void blanks_find_unwritten(const struct index *index, struct ranges *blank);

#endif
