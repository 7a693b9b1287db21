/* Runs code that parses a foreign file in a forked process, since a damaged file can make libhdf5
 * crash or spin. Call it only while no other thread holds a lock that the work needs. */
#ifndef ADOPT_CHILD_H
#define ADOPT_CHILD_H

#include "base/error.h"
#include "base/memory.h"

#define CHILD_PATIENCE 20.0

struct child_job {
    /* Runs in the child. Its error becomes that of child_run. */
    int (*work)(void *context, struct error *err);
    /* Runs in the parent, for each child_send in order. A failure ends the child. */
    int (*receive)(void *context, const char *bytes, size_t size, struct error *err);
    void *context;
    double patience; /* seconds without a message or progress; 0 for CHILD_PATIENCE */
};

/* Returns once the child is gone. A crash or a hang gives ERROR_CORRUPT; what was sent before it
 * has been received. */
int child_run(const struct child_job *job, struct error *err);
/* The same for work with one JSON object or array as its result, which the caller releases. */
int child_run_json(int (*work)(void *context, json_t **result, struct error *err), void *context,
                   json_t **result, struct error *err);

/* For the work to call. child_progress is cheap, and does nothing outside a child. */
void child_send(const void *bytes, size_t size);
void child_send_json(const json_t *json);
void child_progress(void);

#endif
