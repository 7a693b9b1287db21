/* Which chunks a run has and lacks, and claims on those that it lacks. */
#ifndef CLIENT_CHUNKS_H
#define CLIENT_CHUNKS_H

#include "client/c/client.h"

/* Sends a request, whose reference it takes over, for only the datasets with these names, or for
 * all if there are none. Otherwise it is client_call. */
int chunks_call(h5writer *store, json_t *request, const char *const *names, size_t name_count,
                json_t **reply, struct error *err);

#endif
