#include "daemon/journal/target.h"

#include "base/hash.h"
#include "base/text.h"

#include <assert.h>
#include <errno.h>
#include <sys/stat.h>

#define WRITE_PERMISSIONS (S_IWUSR | S_IWGRP | S_IWOTH)
/* A closing file loses its two locks one after the other. These tries outlast that moment. */
#define LOCK_TRIES 5
#define LOCK_PAUSE_SECONDS 0.002

static const char signature[8] = {'\211', 'H', 'D', 'F', '\r', '\n', '\032', '\n'};

struct target {
    struct io *io;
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
    return file_check(file, 0, &(struct io_stat){0}, err) == 0 ? 0 : refuse_busy(target, err);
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
        (void)target->io->remove(target->io, target->file.path);
    file_close(&target->file);
    file_close(&target->held);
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
    return target->file.writable
               ? 0
               : target_refuse(target, "open it for writing", target->write_refusal, err);
}

int target_check_name(struct target *target, struct error *err)
{
    if (file_check(&target->file, 0, &(struct io_stat){0}, err) == 0)
        return 0;
    return error_set(err, ERROR_REFUSED,
                     "%s was moved, deleted or replaced while it was open, so nothing more can be "
                     "committed. Close a file before you move it",
                     target->file.path);
}

/* Leaves alone a file whose permissions somebody else has changed, and any other file. */
static void change_mode(struct target *target, uint32_t from, uint32_t to)
{
    struct error ignored = {0};
    struct io_stat now;
    if (file_check(&target->file, 0, &now, &ignored) == 0 && (now.mode & 07777) == from)
        (void)target->io->set_mode(target->io, target->path, to);
    error_clear(&ignored);
}

void target_protect(struct target *target, uint32_t mode)
{
    /* After a share's server restarts, a client could not reclaim a file that it may not write. */
    struct io_disk disk = {0};
    (void)target->io->stat_disk(target->io, target->file.fd, &disk);
    if (!disk.remote)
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
    if (result != 0)
        return target_refuse(target, "open it for writing, to finish its journal", result, err);
    target->held = target->file;
    target->file = writable;
    return 0;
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
    return file_set_length(&target->file, 0, err);
}

int target_name_new(struct target *target, struct error *err)
{
    assert(target->is_new);
    if (target_check_name(target, err) != 0 || file_sync(&target->file, err) != 0 ||
        file_rename(&target->file, target->path, target_replaces(target), err) != 0)
        return -1;
    target->is_new = false;
    file_close(&target->held);
    if (file_sync_folder(&target->file, err) != 0)
        return -1;
    target->baseline_is_durable = true;
    return 0;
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
    return target->is_new && target->held.path != NULL;
}

int target_read(void *target, struct range blocks, char *bytes, struct error *err)
{
    return file_read(target_file(target), bytes, blocks_size(blocks), blocks.start * BLOCK, err);
}

int target_write(struct target *target, struct range blocks, const char *bytes, struct error *err)
{
    return file_write(&target->file, bytes, blocks_size(blocks), blocks.start * BLOCK, err);
}

int target_length(struct target *target, uint64_t *length, struct error *err)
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

static bool has_signature(const char *block, uint64_t offset)
{
    return memcmp(block + offset % BLOCK, signature, sizeof signature) == 0;
}

int target_survey(struct target *target, bool *found, struct baseline *baseline, struct error *err)
{
    *found = false;
    *baseline = (struct baseline){0};
    int result = target_length(target, &baseline->length, err);
    char *block = memory_blocks(BLOCK);
    for (uint64_t offset = 0;
         result == 0 && !*found && offset + sizeof signature < baseline->length;
         offset = MAX(2 * offset, SUPERBLOCK_SECTOR)) {
        result = target_read(target, superblock_block(offset), block, err);
        *found = result == 0 && has_signature(block, offset);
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

bool superblock_is_plain(const char *block, uint64_t offset, uint64_t length)
{
    return offset + sizeof signature < length && has_signature(block, offset) &&
           superblock_version(block, offset) < JOURNAL_MARK;
}

unsigned superblock_version(const char *block, uint64_t offset)
{
    return (unsigned char)block[offset % BLOCK + sizeof signature];
}

void superblock_set_version(char *block, uint64_t offset, unsigned version)
{
    block[offset % BLOCK + sizeof signature] = (char)version;
}

uint64_t superblock_witness(const char *block, uint64_t offset)
{
    char sector[SUPERBLOCK_SECTOR];
    memcpy(sector, block + offset % BLOCK, sizeof sector);
    superblock_set_version(sector, 0, 0);
    return XXH3_64bits(sector, sizeof sector);
}
