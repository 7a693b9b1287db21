/* The second step of a survey: a walk over every object, once each. */
#ifndef RESCUE_SURVEY_OBJECTS_H
#define RESCUE_SURVEY_OBJECTS_H

#include "rescue/inspection.h"
#include "rescue/row_marks.h"

struct found_dataset {
    const char *path;
    struct inspection *inspection;
    struct row_marks *marks;
};

/* What the walk finds. */
struct inventory {
    bool was_store; /* a store whose manifest is gone */
    VEC(struct found_dataset) datasets;
    VEC(char *) dangling;  /* the paths of links to headers that were never written */
    struct ranges headers; /* the space of the objects' headers */
};

/* Reports the objects that cannot be read, and begins the inspection of each dataset. */
struct inventory survey_objects(struct h5_reader *reader, struct contents *contents,
                                json_t *report);

#endif
