/* The second step of a survey: a walk over every object, once each. */
#ifndef RESCUE_SURVEY_OBJECTS_H
#define RESCUE_SURVEY_OBJECTS_H

#include "rescue/inspection.h"
#include "rescue/row_marks.h"
#include "rescue/tree.h"

struct found_dataset {
    const char *path;
    struct inspection *inspection;
    struct row_marks *marks;
    bool modelled;   /* its header is from another file, */
    bool open_ended; /* whose dataset may be the shorter one */
};

/* What the walk finds. */
struct inventory {
    bool was_store; /* a store whose manifest is gone */
    VEC(struct found_dataset) datasets;
    struct ranges headers; /* the space of the objects' headers */
    struct first_look first;
    bool incomplete; /* a header, a list of members or an index could not be read */
};

/* Reports the objects that cannot be read, and begins the inspection of each dataset. `survivors`
 * is NULL before a scan. */
struct inventory survey_objects(struct h5_reader *reader, const struct survivors *survivors,
                                struct contents *contents, json_t *report);
/* Releases the inspections and the sets. */
void inventory_clear(struct inventory *inventory);

#endif
