/* Counts how often the simulation meets each situation, since one that it never meets is not
 * tested. */
#ifndef SIM_TALLY_H
#define SIM_TALLY_H

#include <stdint.h>

#define SITUATION_TABLE(X)                                                                         \
    X(MET_CRASH_STATE, "crash states")                                                             \
    X(MET_CRASH_IN_RECOVERY, "crash states that cut a recovery short")                             \
    X(MET_OPERATION, "operations")                                                                 \
    X(MET_RESTART, "restarts")                                                                     \
    X(MET_COMPACTION, "compactions")                                                               \
    X(MET_CARRIED_BYTES, "crash states with bytes that only the manifest has for certain")         \
    X(MET_TIDY_TILES, "crash states with sealed tiles that have gaps")                             \
    X(MET_FORMAT_1, "crash states of format version 1")                                            \
    X(MET_IO_ERROR, "failed writes, syncs and other changes")                                      \
    X(MET_READ_ERROR, "failed reads")                                                              \
    X(MET_NO_SPACE_IN_WRITE, "writes that find no space although it was reserved")                 \
    X(MET_CANNOT_RESERVE, "calls to reserve space on a disk that cannot")                          \
    X(MET_BLIND_PROBE, "failed probes while there is a reader")                                    \
    X(MET_RENAME_IN_TWO_STEPS, "manifests replaced in two steps, as on SMB")                       \
    X(MET_SLOW_CALL, "slow calls")                                                                 \
    X(MET_SLOW_FAILURE_IN_START, "starts whose build takes seconds to fail")                       \
    X(MET_SLOW_FAILURE_IN_STOP, "stops whose build takes seconds to fail")                         \
    X(MET_READ_ERROR_IN_COPY, "starts of a copied store that a failed read ends")                  \
    X(MET_BACKUP_WITH_LOSSES, "restored backups that lack chunks")                                 \
    X(MET_FOREIGN_APPEND, "stores that stop because their manifest grew")                          \
    X(MET_REJECTION_FOR_SPACE, "rejections for space")                                             \
    X(MET_REJECTION_AS_STALE, "rejections of commits that a rollback or undo overtook")            \
    X(MET_REPEATED_REJECTION, "rejections repeated after a later change")                          \
    X(MET_REPEATED_AFTER_RESTART, "rejections repeated after a later change and a restart")        \
    X(MET_PUBLISH_ERROR, "replies that say why the file cannot show the change yet")               \
    X(MET_DROP_OF_UNCHANGED, "conditional drops that take their chunk")                            \
    X(MET_DROP_OF_REPLACED, "conditional drops that spare a replaced chunk")                       \
    X(MET_PUT_ON_ONCE_COMPLETE, "conflicts with a chunk that a later dataset left incomplete")     \
    X(MET_LENGTHENING, "fixed shapes with chunks that a resize lengthens")                         \
    X(MET_SHORTENING, "fixed shapes with chunks that a resize shortens")                           \
    X(MET_UNDO_OF_SOME, "undone rollbacks of some datasets")                                       \
    X(MET_SEVERAL_COLUMNS, "commits to several columns of tiles")                                  \
    X(MET_LATE_IN_LONG_RUN, "commits to the second half of a long run")                            \
    X(MET_FULL_TILE_CACHE, "commits with more partly filled tiles than the cache holds")           \
    X(MET_REJECTION_FOR_READ, "rejections for a failed read")                                      \
    X(MET_UNDO_PAST_THE_END, "undos refused because the run was shortened")                        \
    X(MET_EMPTY_SPAN_AT_END, "ragged datasets that an empty span keeps long")

/* The short sample may miss this one and those after it, but a long campaign must not. */
#define FIRST_RARE_SITUATION MET_REJECTION_FOR_READ

enum situation {
#define X(situation, text) situation,
    SITUATION_TABLE(X)
#undef X
    SITUATION_COUNT
};

void tally_reset(void);
void tally_add(enum situation situation);
uint64_t tally_count(enum situation situation);
/* Prints every count. */
void tally_report(void);

#endif
