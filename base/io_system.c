/* The `struct io` of the real disk. What differs between systems is in base/os. */
#include "base/io.h"

#include "base/clock.h"
#include "base/memory.h"
#include "base/os/os.h"
#include "base/owned_io.h"
#include "base/path.h"
#include "base/write_back.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <stdio.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

/* Descriptors that are to bypass the page cache carry this bit. Where that does not work, their
 * reads and writes go through the cache, and their pages are dropped at once. */
enum {
    UNCACHED = 1 << 30
};

static int real(int fd)
{
    return fd & ~UNCACHED;
}

static int checked(int result)
{
    return result < 0 ? -errno : result;
}

/* If it cannot be told, nothing is assumed of it. */
static struct os_file_system file_system_of(int fd)
{
    struct os_file_system found;
    return os_file_system(real(fd), &found) == 0 ? found : (struct os_file_system){0};
}

static bool is_unsupported(int result)
{
    return result == -EOPNOTSUPP || result == -ENOSYS;
}

static int system_resolve(UNUSED struct io *io, const char *path, char **resolved)
{
    *resolved = path_resolve(path);
    return *resolved != NULL ? 0 : -errno;
}

static int convert_stat(int result, const struct stat *from, struct io_stat *to)
{
    if (result != 0)
        return -errno;
    *to = (struct io_stat){(uint64_t)from->st_dev, from->st_ino,  (uint64_t)from->st_size,
                           os_modified(from),      from->st_mode, (uint64_t)from->st_blocks * 512,
                           from->st_uid,           from->st_gid};
    return 0;
}

static int system_stat_path(UNUSED struct io *io, const char *path, struct io_stat *out)
{
    struct stat found;
    return convert_stat(stat(path, &found), &found, out);
}

static int system_stat(UNUSED struct io *io, int fd, struct io_stat *out)
{
    struct stat found;
    return convert_stat(fstat(real(fd), &found), &found, out);
}

static int system_find_path(UNUSED struct io *io, int fd, char **found)
{
    char path[PATH_MAX];
    if (os_descriptor_path(real(fd), path) != 0)
        return -errno;
    *found = memory_string(path);
    return 0;
}

static int system_stat_disk(UNUSED struct io *io, int fd, struct io_disk *disk)
{
    struct os_file_system found;
    if (os_file_system(real(fd), &found) != 0)
        return -errno;
    *disk = (struct io_disk){.name = found.name,
                             .free_bytes = found.free_bytes,
                             .shared = !found.local,
                             .remote = found.remote,
                             .mandatory_locks = found.mandatory_locks,
                             .in_memory = found.in_memory};
    return 0;
}

static int system_set_mode(UNUSED struct io *io, const char *path, uint32_t mode)
{
    return checked(chmod(path, (mode_t)mode));
}

static int system_set_owner(UNUSED struct io *io, int fd, uint32_t user, uint32_t group)
{
    if (fchown(real(fd), user, group) == 0)
        return 0;
    return checked(fchown(real(fd), (uid_t)-1, group));
}

static int system_rename(UNUSED struct io *io, const char *from, const char *to, bool replace)
{
    if (replace)
        return checked(rename(from, to));
    if (path_file_system(to).local)
        return checked(os_rename_exclusive(from, to));
    /* Shares have no such rename. A link would give the open file a second identity, with caches of
     * its own, and exFAT has none. Our own kind are kept away by `own`. */
    struct stat found;
    if (lstat(to, &found) == 0)
        return -EEXIST;
    return errno == ENOENT ? checked(rename(from, to)) : -errno;
}

static int system_remove(UNUSED struct io *io, const char *path)
{
    return checked(unlink(path));
}

static int system_sync_folder(UNUSED struct io *io, const char *path)
{
    char *copy = memory_string(path);
    int fd = checked(open(dirname(copy), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
    free(copy);
    if (fd < 0)
        return fd;
    int result = checked(os_sync(fd));
    close(fd);
    return result;
}

static int system_open(UNUSED struct io *io, const char *path, unsigned flags)
{
    int mode = ((flags & IO_WRITE) != 0 ? O_RDWR : O_RDONLY) |
               ((flags & IO_CREATE) != 0 ? O_CREAT : 0) | O_CLOEXEC;
    struct os_file_system disk = path_file_system(path);
    /* I6: an SMB client reconnects to a server that has crashed, and a sync then succeeds without
     * the writes that were in the server's memory. So each write goes through to its disk. */
    if ((flags & IO_WRITE) != 0 && disk.mandatory_locks)
        mode |= O_SYNC;
    int fd = checked(open(path, mode, 0666));
    /* A length from before another host's last write would hide that write from a recovery. */
    if (fd >= 0 && !disk.local)
        os_refresh(fd);
    if (fd < 0 || (flags & IO_DIRECT) == 0)
        return fd;
    (void)os_bypass_cache(fd, true);
    return fd | UNCACHED;
}

static void system_close(UNUSED struct io *io, int fd)
{
    write_back_forget(real(fd));
    close(real(fd));
}

static bool uses_cache_unwanted(int fd)
{
    return (fd & UNCACHED) != 0 && !os_bypasses_cache(real(fd));
}

/* After a failed read or write. SMB, and a disk whose sectors are larger than our blocks, refuse
 * to bypass the cache only then. True if the call is worth another try. */
static bool fell_back_to_cache(int fd)
{
    return errno == EINVAL && (fd & UNCACHED) != 0 && os_bypass_cache(real(fd), false) == 0;
}

static ssize_t system_read(UNUSED struct io *io, int fd, void *bytes, size_t size, uint64_t offset)
{
    size = MIN(size, OS_TRANSFER_LIMIT);
    ssize_t done = OS_RETRY(pread(real(fd), bytes, size, (off_t)offset));
    if (done < 0 && fell_back_to_cache(fd))
        done = OS_RETRY(pread(real(fd), bytes, size, (off_t)offset));
    if (done < 0)
        return -errno;
    if (uses_cache_unwanted(fd))
        os_drop_cache(real(fd), offset, size);
    return done;
}

static ssize_t system_write(UNUSED struct io *io, int fd, const void *bytes, size_t size,
                            uint64_t offset)
{
    size = MIN(size, OS_TRANSFER_LIMIT);
    ssize_t done = OS_RETRY(pwrite(real(fd), bytes, size, (off_t)offset));
    if (done < 0 && fell_back_to_cache(fd))
        done = OS_RETRY(pwrite(real(fd), bytes, size, (off_t)offset));
    if (done < 0)
        return -errno;
    if (uses_cache_unwanted(fd)) {
        if (write_back(real(fd), offset, (size_t)done) != 0) /* only clean pages can be dropped */
            return -EIO;
        os_drop_cache(real(fd), offset, (size_t)done);
    }
    return done;
}

static bool is_read_only(int fd)
{
    return (fcntl(real(fd), F_GETFL) & O_ACCMODE) == O_RDONLY;
}

static int system_sync(UNUSED struct io *io, int fd)
{
    int result = checked(os_sync_data(real(fd)));
    if (result == 0 && (fd & UNCACHED) != 0 && write_back_has_failed(real(fd)))
        return -EIO;
    /* A file system that cannot be written, such as squashfs, has no sync and needs none. */
    return result == -EINVAL && is_read_only(fd) ? 0 : result;
}

static int system_set_length(UNUSED struct io *io, int fd, uint64_t length)
{
    return checked(OS_RETRY(ftruncate(real(fd), (off_t)length)));
}

static int system_reserve(UNUSED struct io *io, int fd, uint64_t offset, uint64_t size)
{
    /* The kernel holds a write to this limit, but not blocks that are only set aside. */
    struct rlimit limit;
    if (getrlimit(RLIMIT_FSIZE, &limit) == 0 && offset + size > limit.rlim_cur)
        return -EFBIG;
    if (file_system_of(fd).copies_on_write)
        return -EOPNOTSUPP;
    int result = checked(os_reserve(real(fd), offset, size));
    return is_unsupported(result) ? -EOPNOTSUPP : result;
}

static int system_punch(UNUSED struct io *io, int fd, uint64_t offset, uint64_t size)
{
    return checked(os_punch(real(fd), offset, size));
}

static void system_drop_cache(UNUSED struct io *io, int fd)
{
    os_drop_cache(real(fd), 0, 0);
}

/* A mandatory lock on the file's bytes would fail our own writes, and the reads of others. One past
 * the end still meets every lock of libhdf5's, whose readers would fail our writes too. */
static int take_lock(int fd, bool exclusive, const struct os_file_system *disk)
{
    if (disk->remote && is_read_only(fd)) /* NFS would refuse an exclusive one */
        exclusive = false;
    int result = checked(disk->mandatory_locks && !is_read_only(fd) ? os_lock_past_end(real(fd))
                                                                    : os_lock(real(fd), exclusive));
    if (disk->mandatory_locks && result == -EACCES)
        return -EWOULDBLOCK;
    /* As on Lustre without its `flock` option, or NFS without its lock daemon. `own` stands in. */
    bool has_no_locks = !disk->local && (is_unsupported(result) || result == -ENOLCK);
    return has_no_locks ? 0 : result;
}

/* os_lock does not tell who holds it, so the holder also takes a POSIX lock, which does. */
static int system_lock(UNUSED struct io *io, int fd, bool exclusive, pid_t *holder)
{
    struct os_file_system disk = file_system_of(fd);
    int result = take_lock(fd, exclusive, &disk);
    struct flock mark = {.l_type = result == 0 ? F_RDLCK : F_WRLCK};
    *holder = 0;
    if (disk.remote)
        return result;
    if (result == 0 && exclusive)
        (void)fcntl(real(fd), F_SETLK, &mark);
    else if (result != 0 && fcntl(real(fd), F_GETLK, &mark) == 0 && mark.l_type != F_UNLCK)
        *holder = MAX(mark.l_pid, 0);
    return result;
}

static int system_lock_range(UNUSED struct io *io, int fd)
{
    if (file_system_of(fd).remote)
        return -EOPNOTSUPP;
    return checked(os_lock_range(real(fd), !is_read_only(fd)));
}

/* NFS claims a reader where there is none. Other shared file systems see only this mount's. */
static int system_probe(UNUSED struct io *io, int fd)
{
    struct os_file_system disk = file_system_of(fd);
    int result = disk.remote ? -EOPNOTSUPP : checked(os_probe_openers(real(fd)));
    return result == 0 && !disk.local ? -EOPNOTSUPP : result;
}

static double system_now(UNUSED struct io *io)
{
    return clock_now();
}

static void system_sleep(UNUSED struct io *io, double seconds)
{
    time_t whole = (time_t)seconds;
    nanosleep(&(struct timespec){whole, (long)((seconds - (double)whole) * 1e9)}, NULL);
}

static uint64_t system_random(UNUSED struct io *io)
{
    uint64_t value = 0;
    if (os_random(&value, sizeof value) != 0)
        abort();
    return value;
}

struct io *io_system(void)
{
    static struct io io = {
        .resolve = system_resolve,
        .stat_path = system_stat_path,
        .set_mode = system_set_mode,
        .set_owner = system_set_owner,
        .rename = system_rename,
        .remove = system_remove,
        .sync_folder = system_sync_folder,
        .own = owned_io_new,
        .disown = owned_io_free,
        .open = system_open,
        .close = system_close,
        .stat = system_stat,
        .find_path = system_find_path,
        .stat_disk = system_stat_disk,
        .read = system_read,
        .write = system_write,
        .sync = system_sync,
        .set_length = system_set_length,
        .reserve = system_reserve,
        .punch = system_punch,
        .drop_cache = system_drop_cache,
        .lock = system_lock,
        .lock_range = system_lock_range,
        .probe = system_probe,
        .now = system_now,
        .sleep = system_sleep,
        .random = system_random,
    };
    return &io;
}
