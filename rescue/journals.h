/* doctor and repair for a file whose writer, through h5writerd.File, was cut off and left a
 * journal. A file with the mark and no journal is the survey's to mend. */
#ifndef RESCUE_JOURNALS_H
#define RESCUE_JOURNALS_H

#include "rescue/rescue.h"

/* The file itself is not examined, since it is not yet what it will be. */
int journals_doctor(const char *path, json_t *report, struct error *err);
/* Finishes the journal, or else sets it aside and reports what is given up. */
int journals_repair(const char *path, json_t *report, struct error *err);

#endif
