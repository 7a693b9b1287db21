/* What adopt and stitch print about the file that they have made. */
#ifndef CTL_OUTCOME_H
#define CTL_OUTCOME_H

#include "client/ctl/command.h"

/* `result` has the "notices", "total", "committed" and "missing" of a status. */
void outcome_print(const struct invocation *call, const json_t *path, const json_t *result);

#endif
