/* Reads a simulated file with libhdf5 and its default driver, as any reader would. */
#ifndef SIM_JUDGE_H
#define SIM_JUDGE_H

#include "tests/sim/content.h"
#include "tests/sim/model.h"

struct judge *judge_new(const struct plan *plan);
void judge_free(struct judge *judge);

/* Fails unless the file opens, each chunk is either whole or all fill, and the file's own
 * attributes list exactly the latter as missing (I3, I4). */
int judge_file(struct judge *judge, const struct content *file, struct view *view,
               struct error *err);

#endif
