/* A cmocka fixture: a new store on a simulated disk. */
#ifndef SIM_SUBJECT_H
#define SIM_SUBJECT_H

#include "tests/sim/driver.h"

struct subject {
    struct disk *disk;
    struct store *store;
};

static inline int open_store(void **state)
{
    struct subject *subject = memory_zeroed(sizeof *subject);
    subject->disk = disk_new(1);
    *state = subject;
    return driver_open(subject->disk, &subject->store, &(struct error){0});
}

static inline int abandon_store(void **state)
{
    struct subject *subject = *state;
    driver_abandon(subject->disk, subject->store);
    disk_free(subject->disk);
    free(subject);
    return 0;
}

#endif
