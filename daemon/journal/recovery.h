/* From a journal that was left behind to a plain file (J1, J5). Recovery is a replay and a publish,
 * so it may itself crash. Any thread may call these. */
#ifndef JOURNAL_RECOVERY_H
#define JOURNAL_RECOVERY_H

#include "daemon/journal/options.h"

enum journal_condition {
    JOURNAL_ABSENT,   /* the file is plain */
    JOURNAL_SOUND,    /* recovery will succeed */
    JOURNAL_OUTDATED, /* something else changed, replaced or removed the file */
    JOURNAL_DAMAGED,
    JOURNAL_LOST, /* the file has the mark, but no journal */
};

struct journal_finding {
    enum journal_condition condition;
    bool marked;         /* so that stock tools refuse the file */
    uint64_t superblock; /* its offset, if the file is marked */
    uint64_t commits;    /* that the journal holds, and that the file may not show yet */
    uint32_t mode;       /* the file's own permissions, or 0 if the journal does not tell */
};

/* Says what recovery would find, and changes nothing. It fails only if it cannot look: with
 * ERROR_BUSY while the file is being written through us. */
int recovery_examine(struct io *io, const char *path, struct journal_finding *finding,
                     struct error *err);
/* Finishes the journal of a file, if it has one. Unless the condition is absent or sound, it changes
 * nothing, and fails with ERROR_CORRUPT. */
int recovery_finish(struct io *io, const char *path, struct journal_finding *finding,
                    struct error *err);

/* The same for a file that the caller has locked. It leaves the file open for writing if there was
 * a journal. */
struct target;
int recovery_finish_locked(struct target *target, struct journal_finding *finding,
                           struct error *err);

#endif
