/* The HDF5 file that a journal is for: its locks, its permissions and its superblock. */
#ifndef JOURNAL_TARGET_H
#define JOURNAL_TARGET_H

#include "base/file.h"
#include "daemon/journal/mark.h"

struct target;

/* Resolves the path, and locks the file if there is one: against everybody and on every host if
 * `exclusive`, and otherwise against writers. Whatever the result, the caller calls target_close.
 */
int target_open(struct io *io, const char *path, bool exclusive, struct target **target,
                struct error *err);
/* Unlocks. A new file that has not taken its name is removed. Takes NULL too. */
void target_close(struct target *target);

struct io *target_io(const struct target *target);
const char *target_path(const struct target *target);
/* Closed if there is no file. After target_begin_new it is the new file. */
struct file *target_file(struct target *target);
/* Whether FILE + suffix exists. */
bool target_has_sidecar(const struct target *target, const char *suffix);
/* Removes what a writer had begun, and never committed, under another name. */
void target_remove_drafts(struct target *target);

/* The error for the negative errno of opening something, whose cause is rarely the disk. */
int target_refuse(const struct target *target, const char *action, int result, struct error *err);
/* Fails unless the file is open for writing. */
int target_check_writable(struct target *target, struct error *err);
/* Follows a file that was moved, so that the path is its own again. Fails if it was deleted. */
int target_follow(struct target *target, struct error *err);
/* Whether it is known that somebody else has it open. */
bool target_has_reader(struct target *target);

/* J5: these take the write permission from a file whose own permissions are `mode`, and give it
 * back. They do nothing where that is not possible. */
void target_protect(struct target *target, uint32_t mode);
void target_unprotect(struct target *target, uint32_t mode);
/* Opens for writing a file that was left protected. */
int target_reopen_protected(struct target *target, uint32_t mode, struct error *err);

/* J6: the first starts an empty file beside the path, and keeps any old one locked. The second
 * makes it durable under the path. */
int target_begin_new(struct target *target, struct error *err);
int target_name_new(struct target *target, const struct baseline *baseline, struct error *err);
bool target_is_new(const struct target *target);
/* Whether there is an old file, and that is not empty. */
bool target_replaces(const struct target *target);
/* J1: makes the file as it was found durable, and its name too. It may be the work of a program
 * that synced neither. Only the first call costs anything. */
int target_sync_baseline(struct target *target, struct error *err);

/* A blocks_reader, whose source is a target. */
int target_read(void *target, struct range blocks, char *bytes, struct error *err);
int target_write(struct target *target, struct range blocks, const char *bytes, struct error *err);
/* Sets room aside, where the file system can, so that a later write will find it. */
int target_reserve(struct target *target, struct range blocks, struct error *err);
int target_zero(struct target *target, struct range blocks, struct error *err);

/* Looks for the superblock as libhdf5 does, and describes the file as it is. */
int target_survey(struct target *target, bool *found, struct baseline *baseline, struct error *err);
/* The error for a commit of bytes that have no plain superblock. */
int target_refuse_contents(const struct target *target, struct error *err);

#endif
