/* One file of virtual datasets over stores that each hold some of a run's chunks. */
#ifndef RESCUE_STITCH_H
#define RESCUE_STITCH_H

#include "base/error.h"

/* Writes `out`, which must be new or an earlier result, from the shards as their files show them.
 * The result has "file", "shards", "total", "committed", "missing", "complete" and "notices". */
int rescue_stitch(const char *out, const char *const *shards, size_t count, json_t **result,
                  struct error *err);

#endif
