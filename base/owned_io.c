#include "base/owned_io.h"

#include "base/memory.h"
#include "base/ownership.h"

#include <errno.h>

/* The calls that are not replaced stay the system's own, which ignore the `io` that they are given.
 */
struct owned_io {
    struct io io;
    struct io *inner;
    struct ownership *ownership;
    char *path;
    unsigned depth; /* how often `own` has given it */
};

static struct io *inner(struct io *io)
{
    return ((struct owned_io *)io)->inner;
}

static struct ownership *ownership_of(struct io *io)
{
    return ((struct owned_io *)io)->ownership;
}

static int permit(struct io *io)
{
    ownership_note_change(ownership_of(io));
    return ownership_permit(ownership_of(io));
}

/* Or the next owner's changes would pass for damage, with advice to undo them. */
static int owned_stat_path(struct io *io, const char *path, struct io_stat *stat)
{
    int result = ownership_confirm(ownership_of(io));
    return result != 0 ? result : inner(io)->stat_path(inner(io), path, stat);
}

/* A file that is there is opened also if none may be made. */
static int owned_open(struct io *io, const char *path, unsigned flags)
{
    int refusal = (flags & IO_CREATE) != 0 ? ownership_permit(ownership_of(io)) : 0;
    int result =
        inner(io)->open(inner(io), path, refusal != 0 ? flags & ~(unsigned)IO_CREATE : flags);
    return result == -ENOENT && refusal != 0 ? refusal : result;
}

static int owned_set_mode(struct io *io, const char *path, uint32_t mode)
{
    int result = permit(io);
    return result != 0 ? result : inner(io)->set_mode(inner(io), path, mode);
}

static int owned_rename(struct io *io, const char *from, const char *to, bool replace)
{
    int result = permit(io);
    return result != 0 ? result : inner(io)->rename(inner(io), from, to, replace);
}

static int owned_remove(struct io *io, const char *path)
{
    int result = permit(io);
    return result != 0 ? result : inner(io)->remove(inner(io), path);
}

static ssize_t owned_write(struct io *io, int fd, const void *bytes, size_t size, uint64_t offset)
{
    int result = permit(io);
    return result != 0 ? result : inner(io)->write(inner(io), fd, bytes, size, offset);
}

static int owned_set_length(struct io *io, int fd, uint64_t length)
{
    int result = permit(io);
    return result != 0 ? result : inner(io)->set_length(inner(io), fd, length);
}

static int owned_reserve(struct io *io, int fd, uint64_t offset, uint64_t size)
{
    int result = permit(io);
    return result != 0 ? result : inner(io)->reserve(inner(io), fd, offset, size);
}

static int owned_punch(struct io *io, int fd, uint64_t offset, uint64_t size)
{
    int result = permit(io);
    return result != 0 ? result : inner(io)->punch(inner(io), fd, offset, size);
}

/* I10: the next owner is sure to find only what was durable while the file was still ours. */
static int owned_sync(struct io *io, int fd)
{
    int result = inner(io)->sync(inner(io), fd);
    return result != 0 ? result : ownership_confirm(ownership_of(io));
}

static int owned_sync_folder(struct io *io, const char *path)
{
    int result = inner(io)->sync_folder(inner(io), path);
    return result != 0 ? result : ownership_confirm(ownership_of(io));
}

static int owned_stat_disk(struct io *io, int fd, struct io_disk *disk)
{
    int result = inner(io)->stat_disk(inner(io), fd, disk);
    disk->displaced_owner = ownership_has_displaced(ownership_of(io));
    return result;
}

/* A displaced owner may have a write under way, to any space that it thought free. */
static int owned_probe(struct io *io, int fd)
{
    int result = inner(io)->probe(inner(io), fd);
    return result == 0 && ownership_has_displaced(ownership_of(io)) ? -EOPNOTSUPP : result;
}

static int owned_own(struct io *io, const char *path, struct io **again, struct error *err)
{
    struct owned_io *owned = (struct owned_io *)io;
    if (strcmp(path, owned->path) != 0)
        return inner(io)->own(inner(io), path, again, err);
    owned->depth++;
    *again = io;
    return 0;
}

int owned_io_new(struct io *system, const char *path, struct io **made, struct error *err)
{
    struct owned_io owned = {.io = *system, .inner = system, .depth = 1};
    if (ownership_take(path, true, &owned.ownership, err) != 0)
        return -1;
    owned.path = memory_string(path);
    owned.io.own = owned_own;
    owned.io.open = owned_open;
    owned.io.stat_path = owned_stat_path;
    owned.io.set_mode = owned_set_mode;
    owned.io.rename = owned_rename;
    owned.io.remove = owned_remove;
    owned.io.write = owned_write;
    owned.io.set_length = owned_set_length;
    owned.io.reserve = owned_reserve;
    owned.io.punch = owned_punch;
    owned.io.sync = owned_sync;
    owned.io.sync_folder = owned_sync_folder;
    owned.io.stat_disk = owned_stat_disk;
    owned.io.probe = owned_probe;
    *made = memory_copy(&owned, sizeof owned);
    return 0;
}

void owned_io_free(struct io *io)
{
    struct owned_io *owned = (struct owned_io *)io;
    if (--owned->depth > 0)
        return;
    ownership_release(owned->ownership);
    free(owned->path);
    free(owned);
}
