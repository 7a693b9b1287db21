/* Takes an adoption back. It changed only the superblock and the length of the file, and no space
 * below that length is ever reused, so those two are all that has to be remembered. */
#ifndef ADOPT_UNDO_H
#define ADOPT_UNDO_H

#include "daemon/catalog/catalog.h"

/* Sets the `origin` of the catalog with which a file is about to be adopted. */
int adopt_note_origin(const char *path, struct catalog *catalog, struct error *err);
/* Puts the file back and removes its manifest, or refuses and changes nothing. If it is
 * interrupted, the file opens, and a second call finishes. It adds lines for the user to `notices`.
 * The process must ignore SIGIO. */
int adopt_undo(const char *path, json_t *notices, struct error *err);

#endif
