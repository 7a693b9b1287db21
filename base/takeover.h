/* Gets a record of our own in place of whatever was there. ownership.h says why this is safe. */
#ifndef BASE_TAKEOVER_H
#define BASE_TAKEOVER_H

#include "base/owner_record.h"

/* A record's owner looks at it, and renews it, so many times within its lease. */
#define RENEWALS_IN_A_LEASE 5

/* What a taker brings, and what it gets. */
struct takeover {
    const char *file;
    const char *path; /* its record's */
    const json_t *facts;
    struct lease lease; /* its `id`, `seconds` and `local` are given */
    bool may_wait;      /* for an owner on another host to show life, or for its time to run out */

    int fd;          /* the record, open and locked */
    double taken_at; /* by os_elapsed: the record was ours at some later moment */
    bool waited;     /* and replaced the record of an owner who may be alive */
    bool is_hidden;  /* there is a record, but we cannot read it */
    /* The record that we found. If we are refused, it tells who has the file. */
    struct owner_record earlier;
};

/* Returns 0, or a negative errno. These have a meaning of their own:
 *
 *     -EBUSY     another process has the file
 *     -EALREADY  the same, but both have it on a local disk, where the file's own locks decide
 *     -EEXIST    some other file has the record's name */
int takeover_run(struct takeover *takeover);

/* Reads the record at `path`, which the caller clears, and says whether its owner is alive. It
 * changes nothing, but may watch for some seconds. */
bool takeover_finds_live_owner(const char *path, struct owner_record *record);

/* Writes the record so that other hosts see it. Returns a negative errno. */
int takeover_write(int fd, const struct lease *lease, const json_t *facts);

#endif
