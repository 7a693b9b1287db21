/* repair --like. A program that runs again makes the same datasets, and libhdf5 gives their data
 * the same order, with the same gaps for metadata. So a healthy file of that program says what the
 * bytes are that no header describes. Its tiles are followed through the broken file for as long as
 * the gaps agree, and anew from each tile whose place is known. */
#ifndef RESCUE_LIKE_H
#define RESCUE_LIKE_H

#include "rescue/guess.h"
#include "rescue/survey_objects.h"
#include "rescue/tree.h"

struct like;

/* Reads the healthy file, while no other reader is open. For a child process, whose exit releases
 * the result. */
int like_read(const char *path, void (*progress)(void), struct like **like, struct error *err);
/* The size of its largest contiguous dataset. */
uint64_t like_largest_contiguous(const struct like *like);
/* Infers the places of data. A dataset that the tree lacks is added to it and to the inventory, if
 * any of its data is found. */
void like_apply(struct like *like, struct tree *tree, struct inventory *inventory,
                struct contents *contents, struct terrain *terrain, json_t *report);

#endif
