/* What the engine has promised so far, and whether a disk keeps to it. Each check ends the test if
 * it does not. */
#ifndef TEST_JOURNAL_PROMISE_H
#define TEST_JOURNAL_PROMISE_H

#include "tests/daemon/journal/image.h"

/* A copy shares the commits, and must not outlive a change to them. */
struct promise {
    /* The file as it was found, and after each commit that may have taken effect. */
    VEC(struct image) commits;
    size_t acknowledged; /* J1: the oldest of them that a recovery may give */
    size_t shown;        /* J3: the oldest that a stock reader may find */
    bool may_be_marked;  /* J4: a publish may be under way, or was cut off */
    bool unsynced;       /* the first is not durable, and so a power cut may leave anything */
    uint32_t mode;       /* the file's own permissions */
};

const struct image *promise_latest(const struct promise *promise);
/* Copies a state that the file may take from now on. False if it is the latest already. */
bool promise_add(struct promise *promise, const struct image *image);
/* Forgets the commits after this one, which did not take effect. */
void promise_keep_up_to(struct promise *promise, size_t commit);
void promise_free(struct promise *promise);

/* J3, J4: a stock reader is turned away, or reads a commit. */
void promise_check_stock_reader(const struct promise *promise, const struct disk *disk);
/* J1, J5: the file is exactly a commit, with its permissions and no journal. Returns the commits
 * from the oldest to the latest that it equals. */
struct range promise_check_recovered(const struct promise *promise, const struct disk *disk);
/* J7: the folder holds nothing but the file. */
void promise_check_tidy(const struct disk *disk);

uint32_t mode_of(const struct disk *disk, const char *path);

#endif
