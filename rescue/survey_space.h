/* The third step of a survey: what the datasets show when they are laid side by side. */
#ifndef RESCUE_SURVEY_SPACE_H
#define RESCUE_SURVEY_SPACE_H

#include "rescue/survey_objects.h"

struct space_map {
    struct ranges data;  /* array data, without the tiles that were inferred */
    struct ranges known; /* that, and the headers, indexes and heaps */
    bool can_guess;      /* --guess would find more rows */
    bool guess_fits;     /* and what it would find looks like the work of an appending writer */
};

/* Maps the file, has each inspection discount what holds no data, and guesses if it is asked to. */
struct space_map survey_space(struct draft *draft, const struct inventory *inventory,
                              const struct contents *contents, bool unclean, bool guess,
                              json_t *report);

#endif
