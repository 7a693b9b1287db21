/* The words for each remedy of daemon/catalog/remedy.h. */
#ifndef API_ADVICE_H
#define API_ADVICE_H

#include "daemon/api/api.h"

/* Adds the next step to the message of an error, if it has a remedy. `path` is the store's. A
 * command is advised only if it would work, which `would_adopt`, unless NULL, is asked about. */
void advice_add(struct error *err, const char *path, adoption_check *would_adopt);
/* The same for the error of a request, in its client's language. */
void advice_add_in(enum language language, struct error *err, const char *path);
/* Adds how to give the run `total` chunks. `length` is that of a resize request, or 0. */
void advice_add_resize(const struct request *request, struct error *err, uint64_t total,
                       uint64_t length);
/* Adds how to put aside the chunks from `first` on, which stand in the request's way. */
void advice_add_rollback(const struct request *request, struct error *err, uint64_t first);

#endif
