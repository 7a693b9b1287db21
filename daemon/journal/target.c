#include "daemon/journal/target.h"

#include "base/text.h"

#include <assert.h>
#include <errno.h>
#include <sys/stat.h>

#define WRITE_PERMISSIONS (S_IWUSR | S_IWGRP | S_IWOTH)
/* A closing file loses its two locks one after the other. These tries outlast that moment. */
#define LOCK_TRIES 5
#define LOCK_PAUSE_SECONDS 0.002

struct target {
    struct io *io;
    bool owned; /* so that `io` is what io.own gave */
    char *path;
    struct file file;
    struct file held;  /* only for its locks: the file before it was reopened or replaced */
    int write_refusal; /* the negative errno of opening it for writing, or 0 */
    bool is_new;
    bool baseline_is_durable;
};

int target_refuse(const struct target *target, const char *action, int result, struct error *err)
{
    file_error(target->path, action, result, err);
    if (err->code == ERROR_STORAGE && result != -EIO) {
        err->code = ERROR_REFUSED;
        err->number = -result;
    }
    return -1;
}

static int refuse_busy(const struct target *target, struct error *err)
{
    return error_set(err, ERROR_BUSY, "%s is open in another program that uses h5writerd",
                     target->path);
}

/* Only we take the byte-range lock, and libhdf5 takes the other. So they tell who is in the way. */
static int lock(struct target *target, bool exclusive, struct error *err)
{
    struct io *io = target->io;
    struct file *file = &target->file;
    if (io->lock_range(io, file->fd) == -EWOULDBLOCK)
        return refuse_busy(target, err);
    pid_t holder = 0;
    int result = io->lock(io, file->fd, exclusive, &holder);
    for (int tries = 1; result == -EWOULDBLOCK && tries < LOCK_TRIES; tries++) {
        io->sleep(io, LOCK_PAUSE_SECONDS);
        result = io->lock(io, file->fd, exclusive, &holder);
    }
    if (result == -EWOULDBLOCK && holder > 0)
        return refuse_busy(target, err);
    if (result == -EWOULDBLOCK) {
        error_format(err, ERROR_REFUSED,
                     "%s is locked by another process, such as h5py. Close it there", target->path);
        err->number = EAGAIN;
        return -1;
    }
    if (result != 0)
        return target_refuse(target, "lock it", result, err);
    /* The writer before us may have renamed a file while we opened this one. */
    return file_has_its_name(file) ? 0 : refuse_busy(target, err);
}

int target_open(struct io *io, const char *path, bool exclusive, struct target **opened,
                struct error *err)
{
    struct target *target = *opened = memory_zeroed(sizeof *target);
    target->io = io;
    int result = io->resolve(io, path, &target->path);
    if (result != 0) {
        target->path = memory_string(path);
        return target_refuse(target, "reach its folder", result, err);
    }
    if (exclusive && io->own(io, target->path, &target->io, err) != 0)
        return -1;
    target->owned = exclusive;
    io = target->io;
    struct io_stat found;
    result = io->stat_path(io, target->path, &found);
    if (result == -ENOENT)
        return 0;
    if (result == 0 && S_ISDIR(found.mode))
        result = -EISDIR;
    else if (result == 0 && !S_ISREG(found.mode))
        return error_set(err, ERROR_REFUSED, "%s is not a regular file", target->path);
    if (result != 0)
        return target_refuse(target, "open it", result, err);

    result = exclusive ? file_open(&target->file, io, target->path, IO_WRITE | IO_DIRECT) : -EBADF;
    target->write_refusal = result;
    if (result != 0 && result != -EIO)
        result = file_open(&target->file, io, target->path, IO_DIRECT);
    return result == 0 ? lock(target, exclusive, err)
                       : target_refuse(target, "open it", result, err);
}

void target_close(struct target *target)
{
    if (target == NULL)
        return;
    if (target->is_new)
        (void)file_remove(&target->file);
    file_close(&target->file);
    file_close(&target->held);
    if (target->owned)
        target->io->disown(target->io);
    free(target->path);
    free(target);
}

struct io *target_io(const struct target *target)
{
    return target->io;
}

const char *target_path(const struct target *target)
{
    return target->path;
}

struct file *target_file(struct target *target)
{
    return &target->file;
}

bool target_has_sidecar(const struct target *target, const char *suffix)
{
    char *path = text_format("%s%s", target->path, suffix);
    int result = target->io->stat_path(target->io, path, &(struct io_stat){0});
    free(path);
    return result != -ENOENT && result != -ENAMETOOLONG;
}

void target_remove_drafts(struct target *target)
{
    /* The lock on the file shows that their writer has gone. */
    assert(target->file.path != NULL && !target->is_new);
    const char *suffixes[] = {JOURNAL_DRAFT_SUFFIX, JOURNAL_NEW_FILE_SUFFIX};
    for (size_t i = 0; i < COUNT_OF(suffixes); i++) {
        char *path = text_format("%s%s", target->path, suffixes[i]);
        if (target_has_sidecar(target, suffixes[i]))
            (void)target->io->remove(target->io, path);
        free(path);
    }
}

int target_check_writable(struct target *target, struct error *err)
{
    if (target->file.writable)
        return 0;
    /* It may have been protected by a writer that closed it before we took the lock. */
    struct file again = {0};
    bool allowed = file_open(&again, target->io, target->path, IO_WRITE) == 0;
    file_close(&again);
    return allowed ? refuse_busy(target, err)
                   : target_refuse(target, "open it for writing", target->write_refusal, err);
}

int target_follow(struct target *target, struct error *err)
{
    /* The name of a new file is that of the one that it is to replace. */
    struct file *named = target->is_new ? &target->held : &target->file;
    bool found = file_follow(&target->file) && (named->path == NULL || file_follow(named));
    if (!found && file_check_reach(&target->file, err) != 0)
        return -1;
    if (!found)
        return error_set(err, ERROR_REFUSED,
                         "%s was deleted or replaced while it was open, so nothing more can be "
                         "committed. Close a file before you delete it",
                         target->path);
    if (named->path != NULL && strcmp(named->path, target->path) != 0) {
        free(target->path);
        target->path = memory_string(named->path);
        target->baseline_is_durable = false; /* its new name may not be */
    }
    return 0;
}

/* Leaves alone a file whose permissions somebody else has changed, and any other file. */
static void change_mode(struct target *target, uint32_t from, uint32_t to)
{
    if (file_has_its_name(&target->file) && (file_stat(&target->file).mode & 07777) == from)
        (void)target->io->set_mode(target->io, target->path, to);
}

void target_protect(struct target *target, uint32_t mode)
{
    if (file_can_be_protected(&target->file))
        change_mode(target, mode, mode & ~(uint32_t)WRITE_PERMISSIONS);
}

void target_unprotect(struct target *target, uint32_t mode)
{
    change_mode(target, mode & ~(uint32_t)WRITE_PERMISSIONS, mode);
}

int target_reopen_protected(struct target *target, uint32_t mode, struct error *err)
{
    if (target->file.writable)
        return 0;
    struct file writable = {0};
    target_unprotect(target, mode);
    int result = file_open(&writable, target->io, target->path, IO_WRITE | IO_DIRECT);
    target_protect(target, mode);
    if (result != 0) {
        target_refuse(target, "open it for writing, to finish its journal", result, err);
        return error_advise(err, "Have its owner run `h5writerctl resume --store` on it%s",
                            file_disk(&target->file).remote ? " where the disk is" : "");
    }
    target->held = target->file;
    target->file = writable;
    return 0;
}

/* In a sticky folder, only the owner of a file or of the folder may replace it. We are as good as
 * the former if we could give the new file to it. */
static bool may_replace(const struct target *target)
{
    char *path =
        text_format("%.*s/", (int)(strrchr(target->path, '/') - target->path), target->path);
    struct io_stat folder = {0};
    (void)target->io->stat_path(target->io, path, &folder);
    free(path);
    uint32_t user = file_stat(&target->file).user;
    return (folder.mode & S_ISVTX) == 0 || user == target->held.opened.user || user == folder.user;
}

int target_begin_new(struct target *target, struct error *err)
{
    assert(target->held.path == NULL);
    target->held = target->file;
    target->file = (struct file){0};
    char *path = text_format("%s" JOURNAL_NEW_FILE_SUFFIX, target->path);
    int result = file_open(&target->file, target->io, path, IO_WRITE | IO_CREATE | IO_DIRECT);
    free(path);
    if (result != 0)
        return target_refuse(target, "create a file in its folder", result, err);
    /* Where there is no old file to lock, two creators meet at this lock. */
    if (lock(target, true, err) != 0)
        return -1;
    target->is_new = true;
    if (target->held.path == NULL && target_has_sidecar(target, ""))
        return refuse_busy(target, err);
    if (target->held.path != NULL)
        file_copy_access(&target->file, &target->held.opened);
    if (target_replaces(target) && !may_replace(target))
        return target_refuse(target, "replace another user's file in a sticky folder", -EPERM, err);
    return file_set_length(&target->file, 0, err);
}

static int rename_new(struct target *target, struct error *err)
{
    bool replaces = target->held.path != NULL;
    if (replaces) { /* the program may have changed them since the open */
        struct io_stat access = file_stat(&target->held);
        file_copy_access(&target->file, &access);
    }
    if (file_sync(&target->file, err) != 0)
        return -1;
    if (file_disk(&target->file).mandatory_locks) /* SMB renames over no open file */
        file_close(&target->held);
    if (file_rename(&target->file, target->path, replaces, err) != 0)
        return -1;
    target->is_new = false;
    file_close(&target->held);
    if (file_sync_folder(&target->file, err) != 0)
        return -1;
    target->baseline_is_durable = true;
    int reopened = file_reopen_if_shared(&target->file, err);
    return reopened > 0 ? lock(target, true, err) : reopened;
}

/* Copies some blocks of the new file into the old one, with or without the signature. */
static int copy_to_held(struct target *target, const struct baseline *baseline, struct range rest,
                        bool signs, struct error *err)
{
    char *bytes = memory_blocks(MIN(range_size(rest), PORTION_BLOCKS) * BLOCK);
    int result = 0;
    for (struct range portion; result == 0 && blocks_take(&rest, PORTION_BLOCKS, &portion);) {
        uint64_t start = portion.start * BLOCK;
        result = target_read(target, portion, bytes, err);
        if (!signs && start <= baseline->superblock && baseline->superblock < portion.stop * BLOCK)
            memset(bytes + (baseline->superblock - start), 0, SIGNATURE_SIZE);
        if (result == 0)
            result = file_write(&target->held, bytes, blocks_size(portion), start, err);
    }
    free(bytes);
    return result == 0 ? file_set_length(&target->held, baseline->length, err) : -1;
}

/* Whoever made an empty file may hold it open, as with a temporary one, so it must stay the same
 * file. It has nothing to lose, and is no HDF5 file until its signature comes, which is last. */
static int fill_empty(struct target *target, const struct baseline *baseline, struct error *err)
{
    struct range all = {0, divide_up(baseline->length, BLOCK)};
    if (copy_to_held(target, baseline, all, false, err) != 0 ||
        file_sync(&target->held, err) != 0 ||
        copy_to_held(target, baseline, superblock_block(baseline->superblock), true, err) != 0) {
        (void)target->io->set_length(target->io, target->held.fd, 0);
        return -1;
    }
    (void)file_remove(&target->file);
    file_close(&target->file);
    target->file = target->held;
    target->held = (struct file){0};
    target->is_new = false;
    return target_sync_baseline(target, err);
}

int target_name_new(struct target *target, const struct baseline *baseline, struct error *err)
{
    assert(target->is_new);
    bool over_empty = target->held.path != NULL && !target_replaces(target);
    return over_empty ? fill_empty(target, baseline, err) : rename_new(target, err);
}

int target_sync_baseline(struct target *target, struct error *err)
{
    if (!target->baseline_is_durable &&
        (file_sync(&target->file, err) != 0 || file_sync_folder(&target->file, err) != 0))
        return -1;
    target->baseline_is_durable = true;
    return 0;
}

bool target_is_new(const struct target *target)
{
    return target->is_new;
}

bool target_replaces(const struct target *target)
{
    return target->is_new && target->held.opened.size > 0;
}

bool target_has_reader(struct target *target)
{
    return target->io->probe(target->io, target->file.fd) == 1;
}

int target_read(void *target, struct range blocks, char *bytes, struct error *err)
{
    return file_read(target_file(target), bytes, blocks_size(blocks), blocks.start * BLOCK, err);
}

int target_write(struct target *target, struct range blocks, const char *bytes, struct error *err)
{
    return file_write(&target->file, bytes, blocks_size(blocks), blocks.start * BLOCK, err);
}

static int target_length(struct target *target, uint64_t *length, struct error *err)
{
    struct io_stat now = {0};
    int result = target->io->stat(target->io, target->file.fd, &now);
    *length = now.size;
    return result == 0 ? 0 : file_error(target->path, "find its length", result, err);
}

int target_reserve(struct target *target, struct range blocks, struct error *err)
{
    int result =
        target->io->reserve(target->io, target->file.fd, blocks.start * BLOCK, blocks_size(blocks));
    return result == 0 || result == -EOPNOTSUPP
               ? 0
               : file_error(target->path, "make room for the commit", result, err);
}

int target_zero(struct target *target, struct range blocks, struct error *err)
{
    int result =
        target->io->punch(target->io, target->file.fd, blocks.start * BLOCK, blocks_size(blocks));
    if (result == 0)
        return 0;
    /* The file system has no holes, or no room to note one. */
    size_t size = MIN(range_size(blocks), PORTION_BLOCKS) * BLOCK;
    char *zeros = memset(memory_blocks(size), 0, size);
    result = 0;
    for (struct range portion; result == 0 && blocks_take(&blocks, PORTION_BLOCKS, &portion);)
        result = target_write(target, portion, zeros, err);
    free(zeros);
    return result;
}

int target_survey(struct target *target, bool *found, struct baseline *baseline, struct error *err)
{
    *found = false;
    *baseline = (struct baseline){0};
    int result = target_length(target, &baseline->length, err);
    char *block = memory_blocks(BLOCK);
    for (uint64_t offset = 0; result == 0 && !*found && offset + SIGNATURE_SIZE < baseline->length;
         offset = MAX(2 * offset, SUPERBLOCK_SECTOR)) {
        result = target_read(target, superblock_block(offset), block, err);
        *found = result == 0 && superblock_has_signature(block, offset);
        if (*found)
            *baseline =
                (struct baseline){baseline->length, offset, superblock_version(block, offset),
                                  superblock_witness(block, offset)};
    }
    free(block);
    return result;
}

int target_refuse_contents(const struct target *target, struct error *err)
{
    return error_set(
        err, ERROR_REFUSED,
        "%s: the commit would leave no HDF5 superblock in its place, so it was refused",
        target->path);
}
