/* The first and the last step of a survey: is this an HDF5 file at all, and was it closed? */
#ifndef RESCUE_SURVEY_SUPERBLOCK_H
#define RESCUE_SURVEY_SUPERBLOCK_H

#include "daemon/format/superblock.h"

#include <jansson.h>

/* Reads the superblock, and reports its flaws. False if there is no way past it. */
bool survey_superblock(struct draft *draft, struct superblock *superblock, json_t *report);
/* Reports a write flag that libhdf5 ignores, and bytes past the recorded end. Healthy files have
 * those too, so they are judged by what else was found. `known` is the space that is in use. */
void survey_ending(struct draft *draft, const struct superblock *superblock,
                   const struct ranges *known, json_t *report);

#endif
