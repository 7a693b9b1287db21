/* Counts how often the journal's simulation meets each situation, since one that it never meets is
 * not tested. */
#ifndef TEST_JOURNAL_CENSUS_H
#define TEST_JOURNAL_CENSUS_H

#include "base/ranges.h"

#define CENSUS_TABLE(X)                                                                            \
    X(SAW_STATE, "crash states")                                                                   \
    X(SAW_STATE_IN_RECOVERY, "crash states that cut a recovery short")                             \
    X(SAW_POWER_CUT_AFTER_KILL, "crash states of a power cut that follows a kill")                 \
    X(SAW_MARKED, "crash states with the mark")                                                    \
    X(SAW_SEVERAL_COMMITS, "recoveries of several commits")                                        \
    X(SAW_RETURNED_JOURNAL, "removed journals that a power cut brought back")                      \
    X(SAW_CRASH_AND_GO_ON, "workloads that go on from a crash")                                    \
    X(SAW_OPEN_TO_READ, "opens in mode r")                                                         \
    X(SAW_OPEN_TO_UPDATE, "opens in mode r+")                                                      \
    X(SAW_OPEN_TO_UPDATE_OR_CREATE, "opens in mode a")                                             \
    X(SAW_OPEN_TO_REPLACE, "opens in mode w")                                                      \
    X(SAW_OPEN_TO_CREATE, "opens in mode x")                                                       \
    X(SAW_OPEN_REFUSED, "opens that the mode refuses")                                             \
    X(SAW_REPLACEMENT, "commits that replace a file")                                              \
    X(SAW_UNSYNCED_BASE, "first commits to a file that nobody had synced")                         \
    X(SAW_EDIT_BETWEEN_OPENS, "closed files that another program edits")                           \
    X(SAW_READ, "reads")                                                                           \
    X(SAW_COMMIT, "commits")                                                                       \
    X(SAW_EMPTY_COMMIT, "commits that change nothing")                                             \
    X(SAW_USER_BLOCK, "commits behind a user block")                                               \
    X(SAW_SHORT_FILE, "commits of less than a block")                                              \
    X(SAW_NO_SUPERBLOCK, "commits refused for lack of a superblock")                               \
    X(SAW_LOGGED_APPEND, "entries that hold an append")                                            \
    X(SAW_PLACED_APPEND, "entries that name an append in the file")                                \
    X(SAW_SPILL, "entries that name spilled blocks")                                               \
    X(SAW_SEVERAL_WINDOWS, "entries with several windows")                                         \
    X(SAW_BRIDGED_APPEND, "entries with bridged ranges in the file")                               \
    X(SAW_BRIDGED_SPILL, "entries with bridged ranges in the spill area")                          \
    X(SAW_CUT, "entries that cut the file")                                                        \
    X(SAW_REGROWTH, "entries that cut the file and let it grow again")                             \
    X(SAW_HOLE, "entries that end in a hole")                                                      \
    X(SAW_DEFERRED_PUBLISH, "commits whose publish waits")                                         \
    X(SAW_PUBLISH_IN_TRANSACTION, "timed publishes amid a transaction")                            \
    X(SAW_CLOSE_AFTER_COMMIT, "closes that publish the last commit")                               \
    X(SAW_CLOSE_THAT_DISCARDS, "closes that discard a transaction")                                \
    X(SAW_SHORT_CALLS, "opens on a disk with short reads and writes")                              \
    X(SAW_FULL_DISK, "full disks")                                                                 \
    X(SAW_FULL_DISK_UNRESERVED, "full disks that cannot reserve")                                  \
    X(SAW_RECOVERY_ON_FULL_DISK, "recoveries with no free block")                                  \
    X(SAW_FAILED_READ, "failed reads")                                                             \
    X(SAW_FAILED_WRITE, "failed writes")                                                           \
    X(SAW_FAILED_SYNC, "failed syncs")                                                             \
    X(SAW_FAILED_CHANGE, "other failed changes")                                                   \
    X(SAW_FAILED_RECOVERY, "recoveries that a fault ends")                                         \
    X(SAW_FOREIGN_SUPERBLOCK, "refusals of a changed superblock")                                  \
    X(SAW_FOREIGN_OLD_BYTE, "refusals of a changed byte that a commit overwrites")                 \
    X(SAW_FOREIGN_NEW_BYTE, "refusals of a changed byte that a commit appended")                   \
    X(SAW_FOREIGN_CUT, "refusals of a file that was cut")                                          \
    X(SAW_FOREIGN_FILE, "refusals of a replaced file")                                             \
    X(SAW_DELETED_FILE, "refusals of a deleted file")                                              \
    X(SAW_HARMLESS_JOURNAL, "empty journals beside a changed file")                                \
    X(SAW_LOST_JOURNAL, "refusals of a marked file with no journal")                               \
    X(SAW_DAMAGED_HEADER, "refusals of a damaged header")                                          \
    X(SAW_DAMAGED_ENTRY, "refusals of a damaged entry")                                            \
    X(SAW_DAMAGED_SPILL, "refusals of a damaged spill area")                                       \
    X(SAW_DAMAGE_AS_TEAR, "damaged last entries that pass for torn ones")                          \
    X(SAW_SET_ASIDE, "journals that are set aside")

enum sight {
#define X(sight, text) sight,
    CENSUS_TABLE(X)
#undef X
    SIGHT_COUNT
};

void census_add(enum sight sight);
void census_add_if(bool seen, enum sight sight);
uint64_t census_count(enum sight sight);
/* Prints every count. */
void census_report(void);

/* The paths inside the engine are told from the entries that it encodes. For that the census needs
 * the blocks that the transaction has written to, and the length before it. NULL ends this. */
void census_watch_entries(const struct ranges *written, uint64_t old_length);

#endif
