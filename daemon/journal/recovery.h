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
    bool marked;      /* so that stock tools refuse the file */
    uint64_t commits; /* that the journal holds, and that the file may not show yet */
    uint32_t mode;    /* the file's own permissions, or 0 if the journal does not tell */
};

/* Whether FILE + suffix exists, where FILE is the one to which the path leads. It takes no lock. */
bool recovery_finds_sidecar(struct io *io, const char *path, const char *suffix);

/* These two fail with ERROR_CORRUPT, and change nothing, unless the condition is absent or sound.
 * The error then says what is lost and what to do. After any other error the finding is void:
 * ERROR_BUSY means that the file is open through us. The first only looks. */
int recovery_examine(struct io *io, const char *path, struct journal_finding *finding,
                     struct error *err);
int recovery_finish(struct io *io, const char *path, struct journal_finding *finding,
                    struct error *err);

/* Renames a journal that cannot be applied, and gives the file its permissions back. `*kept` is the
 * new name, which the caller frees, or NULL if there was no journal. */
int recovery_set_aside(struct io *io, const char *path, char **kept, struct error *err);

/* recovery_finish, for an opener. If that `starts_afresh`, and so will not build on the old
 * contents, a journal that cannot be applied is set aside. */
int recovery_clear(struct io *io, const char *path, bool starts_afresh, struct error *err);

/* For the engine. The first is recovery_finish for a file that the caller has locked. The second is
 * the error for a lost journal. */
struct target;
int recovery_finish_locked(struct target *target, struct journal_finding *finding,
                           struct error *err);
int recovery_refuse_lost(const char *path, struct error *err);

#endif
