/* An open file on top of io.h: whole reads and writes, and errors that name the file. Any thread
 * may use one. A full disk is ERROR_NO_SPACE, except in a sync; other faults are ERROR_STORAGE. */
#ifndef BASE_FILE_H
#define BASE_FILE_H

#include "base/error.h"
#include "base/io.h"

#include <stdatomic.h>

/* Bytes that reads are to find in place of a file's own, until it is `lifted`. */
struct overlay {
    void (*apply)(const struct overlay *overlay, char *bytes, size_t size, uint64_t offset);
    void (*release)(struct overlay *overlay);
    atomic_bool lifted;
};

/* Closed when zeroed. */
struct file {
    struct io *io;
    int fd;
    char *path;
    bool writable, direct;
    struct io_stat opened;   /* as it was then */
    struct overlay *overlay; /* or NULL */
};

/* Fills `err` for the negative errno `result` of trying to `action` a file, and returns -1. */
int file_error(const char *path, const char *action, int result, struct error *err);

/* These two return a negative errno. The second opens for reading if it may not write. */
int file_open(struct file *file, struct io *io, const char *path, unsigned flags);
int file_open_best(struct file *file, struct io *io, const char *path, unsigned flags);
/* Makes an empty file, in place of any that an earlier attempt left. */
int file_create(struct file *file, struct io *io, const char *path, unsigned flags,
                struct error *err);
/* The file as it is now, or else as it was when it was opened. */
struct io_stat file_stat(const struct file *file);
/* What it lies on, as far as that can be told. */
struct io_disk file_disk(const struct file *file);
/* Whether it may lose its write permission while we write it. After a share's server restarts, we
 * could not reclaim a file that we may not write. */
bool file_can_be_protected(const struct file *file);
/* Gives a file the owner, group and permissions of `like`, as far as we may. */
void file_copy_access(struct file *file, const struct io_stat *like);
/* Takes over the overlay. Call it at most once, before other threads read the file. */
void file_lay_over(struct file *file, struct overlay *overlay);
void file_close(struct file *file);

/* Bytes past the end of the file read as zeros. In a direct file, file_read needs whole blocks,
 * and file_read_any takes any range and any memory. */
int file_read(struct file *file, void *bytes, size_t size, uint64_t offset, struct error *err);
int file_read_any(struct file *file, void *bytes, size_t size, uint64_t offset, struct error *err);
/* The XXH3 of a range of any size. */
int file_hash(struct file *file, uint64_t offset, uint64_t size, uint64_t *hash, struct error *err);
int file_write(struct file *file, const void *bytes, size_t size, uint64_t offset,
               struct error *err);
int file_set_length(struct file *file, uint64_t length, struct error *err);
int file_sync(struct file *file, struct error *err);
int file_sync_folder(const struct file *file, struct error *err);
int file_rename(struct file *file, const char *path, bool replace, struct error *err);
/* After a rename of a synced file: on a shared file system, opens it anew and returns 1, which
 * loses its locks. Some 9p servers go on knowing an open file by its old name. */
int file_reopen_if_shared(struct file *file, struct error *err);

/* I6: fails unless the path still names this file, and the file still has `size` bytes.
 * Says in `*now` how it found the file. */
int file_check(struct file *file, uint64_t size, struct io_stat *now, struct error *err);
/* Whether its path still leads to it. The second first renews the path of a file that was moved. */
bool file_has_its_name(const struct file *file);
bool file_follow(struct file *file);
/* After either has said no: fails if the cause is the disk or its ownership, and not a move. */
int file_check_reach(const struct file *file, struct error *err);
/* Removes it, unless its path has become another file's. Returns a negative errno. */
int file_remove(const struct file *file);
/* The first of PATH.SUFFIX-1, PATH.SUFFIX-2, ... that does not exist. The caller frees it. */
char *file_unused_path(const struct file *file, const char *suffix);

#endif
