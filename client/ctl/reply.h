/* Reading the daemon's replies. */
#ifndef CTL_REPLY_H
#define CTL_REPLY_H

#include "base/ranges.h"

/* The count under `key` in a reply, or 0. */
uint64_t reply_count(const json_t *reply, const char *key);
/* The ranges under `key`, as a new set. */
struct ranges reply_set(const json_t *reply, const char *key);
/* The same as text, which the caller frees, or NULL if there are none. */
char *reply_ranges(const json_t *reply, const char *key);
/* Whether a dataset of the status is a whole array, without chunks. */
bool reply_is_whole(const json_t *dataset);

#endif
