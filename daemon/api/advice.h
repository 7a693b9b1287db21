/* The words for each remedy of daemon/catalog/remedy.h. */
#ifndef API_ADVICE_H
#define API_ADVICE_H

#include "daemon/api/api.h"

/* Adds the next step to the message of an error, if it has a remedy. `path` is the store's. A
 * command is advised only if it would work, which `would_adopt`, unless NULL, is asked about. */
void advice_add(struct error *err, const char *path, adoption_check *would_adopt);

#endif
