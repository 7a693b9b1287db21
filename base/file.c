#include "base/file.h"

#include "base/hash.h"
#include "base/ownership.h"
#include "base/text.h"

#include <assert.h>
#include <errno.h>

#define PORTION (4 * MIB)

static const char *cure_for_lack_of_room(int result)
{
    switch (-result) {
    case ENOSPC:
        return "Free some space";
    case EDQUOT:
        return "Free some space, or have the quota raised";
    case EFBIG:
        return "Restart the daemon with a higher `ulimit -f`, or move the store to a file system "
               "that takes larger files";
    default:
        return NULL;
    }
}

static const char *cause_of(int result)
{
    return result == -OWNERSHIP_LOST
               ? "another process may have taken it over while this one was held up"
               : strerror(-result);
}

int file_error(const char *path, const char *action, int result, struct error *err)
{
    const char *cure = cure_for_lack_of_room(result);
    error_format(err, cure != NULL ? ERROR_NO_SPACE : ERROR_STORAGE, "%s: cannot %s: %s", path,
                 action, cause_of(result));
    return cure != NULL ? error_advise(err, "%s", cure) : -1;
}

int file_open(struct file *file, struct io *io, const char *path, unsigned flags)
{
    int fd = io->open(io, path, flags);
    if (fd < 0)
        return fd;
    *file = (struct file){io,
                          fd,
                          memory_string(path),
                          (flags & IO_WRITE) != 0,
                          (flags & IO_DIRECT) != 0,
                          .overlay = NULL};
    int result = io->stat(io, fd, &file->opened);
    if (result != 0)
        file_close(file);
    return result;
}

int file_open_best(struct file *file, struct io *io, const char *path, unsigned flags)
{
    int result = file_open(file, io, path, flags | IO_WRITE);
    bool forbidden = result == -EACCES || result == -EROFS || result == -EPERM;
    return forbidden && file_open(file, io, path, flags & IO_DIRECT) == 0 ? 0 : result;
}

int file_create(struct file *file, struct io *io, const char *path, unsigned flags,
                struct error *err)
{
    int result = io->remove(io, path);
    if (result == 0 || result == -ENOENT)
        result = file_open(file, io, path, flags | IO_WRITE | IO_CREATE);
    return result == 0 ? 0 : file_error(path, "create it", result, err);
}

struct io_stat file_stat(const struct file *file)
{
    struct io_stat now;
    return file->io->stat(file->io, file->fd, &now) == 0 ? now : file->opened;
}

struct io_disk file_disk(const struct file *file)
{
    struct io_disk disk = {.name = "an unknown file system", .free_bytes = UINT64_MAX};
    (void)file->io->stat_disk(file->io, file->fd, &disk);
    return disk;
}

bool file_can_be_protected(const struct file *file)
{
    return !file_disk(file).remote;
}

void file_copy_access(struct file *file, const struct io_stat *like)
{
    if (like->user != file->opened.user || like->group != file->opened.group)
        (void)file->io->set_owner(file->io, file->fd, like->user, like->group);
    (void)file->io->set_mode(file->io, file->path, like->mode & 0777);
}

void file_lay_over(struct file *file, struct overlay *overlay)
{
    assert(file->overlay == NULL);
    file->overlay = overlay;
}

void file_close(struct file *file)
{
    if (file->overlay != NULL)
        file->overlay->release(file->overlay);
    if (file->path != NULL)
        file->io->close(file->io, file->fd);
    free(file->path);
    *file = (struct file){0};
}

int file_read(struct file *file, void *bytes, size_t size, uint64_t offset, struct error *err)
{
    /* Asked first, since the file has the bytes only once the overlay is lifted. */
    bool is_overlaid = file->overlay != NULL && !file->overlay->lifted;
    size_t done = 0;
    while (done < size) {
        ssize_t got =
            file->io->read(file->io, file->fd, (char *)bytes + done, size - done, offset + done);
        if (got < 0)
            return file_error(file->path, "read", (int)got, err);
        done += (size_t)got;
        /* A direct read that ends within a block has met the end, and cannot go on from there. */
        if (got == 0 || (file->direct && done % BLOCK != 0))
            break;
    }
    memset((char *)bytes + done, 0, size - done);
    if (is_overlaid)
        file->overlay->apply(file->overlay, bytes, size, offset);
    return 0;
}

typedef void consume_fn(void *context, const char *bytes, size_t size);

static int read_portions(struct file *file, uint64_t offset, uint64_t size, consume_fn *consume,
                         void *context, struct error *err)
{
    uint64_t end = offset + size;
    char *blocks = memory_blocks(MIN(block_ceil(end) - block_floor(offset), PORTION));
    int result = 0;
    while (result == 0 && offset < end) {
        uint64_t start = block_floor(offset);
        uint64_t stop = MIN(end, start + PORTION);
        result = file_read(file, blocks, block_ceil(stop) - start, start, err);
        if (result == 0)
            consume(context, blocks + (offset - start), stop - offset);
        offset = stop;
    }
    free(blocks);
    return result;
}

static void copy_portion(void *context, const char *bytes, size_t size)
{
    char **at = context;
    memcpy(*at, bytes, size);
    *at += size;
}

int file_read_any(struct file *file, void *bytes, size_t size, uint64_t offset, struct error *err)
{
    if (((uintptr_t)bytes | size | offset) % BLOCK == 0)
        return file_read(file, bytes, size, offset, err);
    char *at = bytes;
    return read_portions(file, offset, size, copy_portion, &at, err);
}

static void hash_portion(void *state, const char *bytes, size_t size)
{
    XXH3_64bits_update(state, bytes, size);
}

int file_hash(struct file *file, uint64_t offset, uint64_t size, uint64_t *hash, struct error *err)
{
    XXH3_state_t *state = hash_begin();
    int result = read_portions(file, offset, size, hash_portion, state, err);
    *hash = hash_end(state);
    return result;
}

int file_write(struct file *file, const void *bytes, size_t size, uint64_t offset,
               struct error *err)
{
    for (size_t done = 0; done < size;) {
        ssize_t put = file->io->write(file->io, file->fd, (const char *)bytes + done, size - done,
                                      offset + done);
        if (put <= 0)
            return file_error(file->path, "write", put < 0 ? (int)put : -EIO, err);
        done += (size_t)put;
    }
    return 0;
}

int file_set_length(struct file *file, uint64_t length, struct error *err)
{
    int result = file->io->set_length(file->io, file->fd, length);
    return result == 0 ? 0 : file_error(file->path, "set its length", result, err);
}

static int check_sync(const struct file *file, const char *what, int result, struct error *err)
{
    if (result == 0)
        return 0;
    return error_set(err, ERROR_STORAGE, "%s: cannot sync%s: %s", file->path, what,
                     cause_of(result));
}

int file_sync(struct file *file, struct error *err)
{
    return check_sync(file, "", file->io->sync(file->io, file->fd), err);
}

int file_sync_folder(const struct file *file, struct error *err)
{
    return check_sync(file, " its folder", file->io->sync_folder(file->io, file->path), err);
}

int file_rename(struct file *file, const char *path, bool replace, struct error *err)
{
    int result = file->io->rename(file->io, file->path, path, replace);
    if (result != 0)
        return file_error(path, "give a file this name", result, err);
    free(file->path);
    file->path = memory_string(path);
    return 0;
}

int file_reopen_if_shared(struct file *file, struct error *err)
{
    if (!file_disk(file).shared)
        return 0;
    struct file again = {0};
    int result = file_open(&again, file->io, file->path,
                           (file->writable ? IO_WRITE : 0) | (file->direct ? IO_DIRECT : 0));
    if (result != 0)
        return file_error(file->path, "open it again", result, err);
    file_close(file);
    *file = again;
    return 1;
}

int file_check(struct file *file, uint64_t size, struct io_stat *now, struct error *err)
{
    int result = file->io->stat_path(file->io, file->path, now);
    if (result == -ENOENT)
        return error_set(
            err, ERROR_STORAGE,
            "%s was deleted or moved while it was served. If it was moved, put it back",
            file->path);
    if (result != 0)
        return file_error(file->path, "find it", result, err);
    if (now->device != file->opened.device || now->inode != file->opened.inode)
        return error_set(err, ERROR_STORAGE,
                         "%s was replaced by another file while it was served. Put the original "
                         "back if you have it",
                         file->path);
    if (now->size < size)
        return error_set(err, ERROR_STORAGE,
                         "%s was cut short while it was served, from %s to %s. The next start "
                         "names what is lost",
                         file->path, text_size(size).text, text_size(now->size).text);
    return 0;
}

static bool leads_to(const char *path, const struct file *file)
{
    struct io_stat found;
    return file->io->stat_path(file->io, path, &found) == 0 &&
           found.device == file->opened.device && found.inode == file->opened.inode;
}

bool file_has_its_name(const struct file *file)
{
    return leads_to(file->path, file);
}

bool file_follow(struct file *file)
{
    if (file_has_its_name(file))
        return true;
    char *path = NULL;
    bool found = file->io->find_path(file->io, file->fd, &path) == 0 && leads_to(path, file);
    free(found ? file->path : path);
    if (found)
        file->path = path;
    return found;
}

int file_check_reach(const struct file *file, struct error *err)
{
    int result = file->io->stat_path(file->io, file->path, &(struct io_stat){0});
    bool is_reached = result == 0 || result == -ENOENT || result == -ENOTDIR || result == -EACCES;
    return is_reached ? 0 : file_error(file->path, "find it", result, err);
}

int file_remove(const struct file *file)
{
    return file_has_its_name(file) ? file->io->remove(file->io, file->path) : 0;
}

char *file_unused_path(const struct file *file, const char *suffix)
{
    for (unsigned number = 1;; number++) {
        char *path = text_format("%s.%s-%u", file->path, suffix, number);
        struct io_stat found;
        if (file->io->stat_path(file->io, path, &found) != 0)
            return path;
        free(path);
    }
}
