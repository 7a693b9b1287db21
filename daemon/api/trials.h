/* A type that libhdf5 refuses would stop every later publish, so any but the plainest is tried out
 * before it is accepted. The commit thread must never wait for libhdf5, so the builder does that,
 * before the request is submitted to the store. A trial depends on the message alone. Its verdict
 * is kept in the request, for the handler, which knows whether the type is new to the catalog. */
#ifndef API_TRIALS_H
#define API_TRIALS_H

#include "daemon/api/api.h"

/* For the owner. */
bool trials_needed(const json_t *message);
/* For the builder. Tries each dataset or attribute of the request that is otherwise valid. */
void trials_run(struct request *request);
/* For the commit thread. Fails if the request's dataset or attribute of that name failed its trial.
 */
int trials_check(const struct request *request, const char *name, struct error *err);

#endif
