/* How far each dataset of a status has come, in a few lines however many datasets there are. */
#ifndef CTL_DATASET_PROGRESS_H
#define CTL_DATASET_PROGRESS_H

#include <jansson.h>
#include <stdbool.h>

struct lines {
    char **items;
    size_t count, capacity;
};

/* Adds lines such as "3 of 24 in entropy", the least advanced first, which the caller frees. Adds
 * none if every dataset has the same chunks. */
void dataset_progress_add(const json_t *status, struct lines *lines);
/* Whether any dataset has another number of chunks than it had before. */
bool dataset_progress_differs(const json_t *status, const json_t *before);

#endif
