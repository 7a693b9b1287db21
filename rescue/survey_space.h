/* The third step of a survey: what the datasets show when they are laid side by side. */
#ifndef RESCUE_SURVEY_SPACE_H
#define RESCUE_SURVEY_SPACE_H

#include "rescue/survey_objects.h"

struct space_map {
    struct ranges data;  /* array data */
    struct ranges known; /* that, and the headers, indexes and heaps */
    struct ranges wiped; /* the runs of zeros that cover damage */
};

/* Maps the file, and has each inspection discount what holds no data. */
struct space_map survey_space(struct draft *draft, const struct inventory *inventory,
                              const struct contents *contents, bool unclean);
void space_map_clear(struct space_map *map);

#endif
