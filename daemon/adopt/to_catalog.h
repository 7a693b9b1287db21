/* Enters what was decided in a catalog, with all that an older one still knows. */
#ifndef ADOPT_TO_CATALOG_H
#define ADOPT_TO_CATALOG_H

#include "daemon/adopt/chunks.h"

/* Fills an empty catalog. A dataset whose tiles mean what they did keeps its id, and a chunk whose
 * tiles have not moved keeps its checksums. */
int tallies_to_catalog(const struct adoption_input *input, const struct tallies *tallies,
                       struct catalog *catalog, struct error *err);

#endif
