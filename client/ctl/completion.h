/* One look at whether a run is complete, for `wait`. No look creates or changes a store.
 *
 * A path is judged by its files alone, without a lock or a connection. So the look cannot keep a
 * daemon alive or be in a producer's way, and it works for a daemon of another user or machine. An
 * address is judged by asking its daemon. */
#ifndef CTL_COMPLETION_H
#define CTL_COMPLETION_H

#include "client/ctl/invocation.h"

enum run_state {
    RUN_NOT_BEGUN,  /* there is no store yet, or no daemon has ever answered */
    RUN_GOING,      /* a daemon has the store */
    RUN_UNATTENDED, /* none has, as far as this one look can tell */
    RUN_COMPLETE,   /* and stock h5py sees all of it */
};

/* Starts zeroed. A look that does not find the run complete says why in `lack`. */
struct sighting {
    enum run_state state;
    uint64_t total; /* of a complete run */
    struct error lack;
    bool is_costly; /* the look was a burden to a daemon, so the next should not come soon */
};

/* A run's total, if it has one, and the first chunk that the wanted datasets lack. */
struct run_progress {
    bool has_total;
    uint64_t total, next;
};

/* Fails with ERROR_INCOMPLETE unless the run has all its chunks. */
int completion_check(const char *label, struct run_progress progress, struct error *err);

/* `names` are the datasets that count, or none for all. A look fails only for what waiting cannot
 * mend. */
int completion_of_files(const char *path, const struct option_values *names,
                        struct sighting *sighting, struct error *err);
/* Whether the files at `path` are the store with that id, and complete. If so, sets `*total`. */
bool completion_shows_in_files(const char *path, uint64_t store_id,
                               const struct option_values *names, uint64_t *total);

/* What the looks at an address remember. Its arguments must outlast it. */
struct remote_run;

struct remote_run *completion_remote_new(const struct invocation *call, const char *address,
                                         const struct option_values *names);
void completion_remote_free(struct remote_run *run);
int completion_of_remote(struct remote_run *run, struct sighting *sighting, struct error *err);

#endif
