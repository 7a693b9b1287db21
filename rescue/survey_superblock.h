/* The first and the last step of a survey: is this an HDF5 file at all, and was it closed? */
#ifndef RESCUE_SURVEY_SUPERBLOCK_H
#define RESCUE_SURVEY_SUPERBLOCK_H

#include "daemon/format/superblock.h"
#include "daemon/format/survivors.h"

#include <jansson.h>

enum opening {
    OPENING_SOUND,
    OPENING_LOST,    /* the superblock or the root is, but a scan may find a way past that */
    OPENING_FOREIGN, /* the same, but nothing says that it ever was an HDF5 file */
    OPENING_HOPELESS,
};

/* Reads the superblock, and reports its flaws. */
enum opening survey_superblock(struct draft *draft, struct superblock *superblock, json_t *report);
/* The same after a scan, whose survivors it arranges. A superblock that is lost is made anew, and
 * it returns whether that was so. */
bool survey_superblock_anew(struct draft *draft, struct superblock *superblock,
                            struct survivors *survivors, json_t *report);
/* Reports a write flag that libhdf5 ignores, and bytes past the recorded end. Healthy files have
 * those too, so they are judged by what else was found. `known` is the space that is in use. */
void survey_ending(struct draft *draft, const struct superblock *superblock,
                   const struct ranges *known, json_t *report);

#endif
