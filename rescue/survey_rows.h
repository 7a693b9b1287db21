/* The fourth step of a survey: which rows are lost, and what to do about their datasets. */
#ifndef RESCUE_SURVEY_ROWS_H
#define RESCUE_SURVEY_ROWS_H

#include "rescue/survey_objects.h"

/* Reports each dataset's rows, mends indexes and shapes in the draft, and plans the marks. Returns
 * whether --read-all would check more rows. */
bool survey_rows(const struct inventory *inventory, bool unclean, json_t *report);

#endif
