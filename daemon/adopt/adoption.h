/* The steps that turn a file into a catalog, all within one process. Each takes the result of the
 * one before it:
 *
 *   layout.h      which datasets have chunks, and the schema of each
 *   chunks.h      which chunks count, and which other rows stay visible
 *   to_catalog.h  the catalog, with all that an older one still knows
 *   report.h      what the user is told */
#ifndef ADOPT_ADOPTION_H
#define ADOPT_ADOPTION_H

#include "daemon/adopt/input.h"

/* Gives a new catalog for the listed `objects`, whose shapes it may change, and adds to `notices`.
 * `old` may be NULL. A header has been built from the catalog, so libhdf5 will not refuse it later.
 */
int adoption_run(struct h5_reader *reader, struct h5_objects *objects,
                 const struct adopt_options *options, const struct catalog *old,
                 struct catalog **catalog, json_t *notices, struct error *err);

#endif
