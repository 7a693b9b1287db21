/* The step of a survey that follows a scan: which dataset gets the data that nothing lists. */
#ifndef RESCUE_SURVEY_GUESSES_H
#define RESCUE_SURVEY_GUESSES_H

#include "rescue/guess.h"
#include "rescue/plan.h"
#include "rescue/survey_objects.h"

/* Comes first. Sets aside the listed tiles that guess_doubts_tile doubts, and drops them if later
 * guesses are to be accepted. */
void survey_guesses_doubt(const struct inventory *inventory, struct terrain *terrain, bool accept);
/* Gives a dataset the tiles that were inferred for it, and marks their space as taken. */
void survey_guesses_accept(struct inspection *inspection, const struct found_tiles *tiles,
                           struct terrain *terrain);
/* The same for contiguous data. */
void survey_guesses_accept_place(struct inspection *inspection, uint64_t address,
                                 struct terrain *terrain);
/* Infers what the order of writing shows if it is asked to `accept`, and otherwise advises that. */
void survey_guesses(const struct inventory *inventory, struct terrain *terrain, bool accept,
                    json_t *report, struct advice *advice);
/* Accepts guess_strays for each dataset that alone could own them. */
void survey_guesses_take_strays(const struct inventory *inventory, struct terrain *terrain);

#endif
