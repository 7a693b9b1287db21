/* Tells the user what an adoption decided. */
#ifndef ADOPT_REPORT_H
#define ADOPT_REPORT_H

#include "daemon/adopt/chunks.h"

void adopt_report(const struct adoption_input *input, const struct tallies *tallies,
                  const struct catalog *catalog);

#endif
