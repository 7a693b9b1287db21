/* Files, the page cache and locks on Linux. */
#include "base/os/os.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <sys/statfs.h>
#include <unistd.h>

#define ZFS_MAGIC 0x2fc12fc1
#define BCACHEFS_MAGIC 0xca451a4e

int os_file_system(int fd, struct os_file_system *found)
{
    struct statfs disk;
    if (fstatfs(fd, &disk) != 0)
        return -1;
    uint32_t type = (uint32_t)disk.f_type;
    *found = (struct os_file_system){
        .free_bytes = disk.f_blocks > 0 ? disk.f_bavail * (uint64_t)disk.f_frsize : UINT64_MAX,
        .remote = type == NFS_SUPER_MAGIC || type == SMB_SUPER_MAGIC || type == CIFS_SUPER_MAGIC ||
                  type == SMB2_SUPER_MAGIC,
        .copies_on_write = type == BTRFS_SUPER_MAGIC || type == ZFS_MAGIC || type == BCACHEFS_MAGIC,
    };
    return 0;
}

uint64_t os_modified(const struct stat *file)
{
    return (uint64_t)file->st_mtim.tv_sec * 1000000000 + (uint64_t)file->st_mtim.tv_nsec;
}

int os_descriptor_path(int fd, char path[PATH_MAX])
{
    char link[32];
    (void)snprintf(link, sizeof link, "/proc/self/fd/%d", fd);
    ssize_t size = readlink(link, path, PATH_MAX - 1);
    if (size < 0)
        return -1;
    path[size] = '\0';
    return 0;
}

int os_rename_exclusive(const char *from, const char *to)
{
    int result = renameat2(AT_FDCWD, from, AT_FDCWD, to, RENAME_NOREPLACE);
    if (result == 0 || errno != EINVAL)
        return result;
    /* NFS and older ZFS lack the flag. A link never replaces either. */
    return link(from, to) == 0 ? unlink(from) : -1;
}

int os_sync_data(int fd)
{
    return fdatasync(fd);
}

int os_sync(int fd)
{
    return fsync(fd);
}

int os_reserve(int fd, uint64_t offset, uint64_t size)
{
    return OS_RETRY(fallocate(fd, FALLOC_FL_KEEP_SIZE, (off_t)offset, (off_t)size));
}

int os_punch(int fd, uint64_t offset, uint64_t size)
{
    return OS_RETRY(
        fallocate(fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, (off_t)offset, (off_t)size));
}

int os_bypass_cache(int fd, bool bypass)
{
    return fcntl(fd, F_SETFL, bypass ? O_DIRECT : 0);
}

bool os_bypasses_cache(int fd)
{
    return (fcntl(fd, F_GETFL) & O_DIRECT) != 0;
}

void os_drop_cache(int fd, uint64_t offset, uint64_t size)
{
    (void)posix_fadvise(fd, (off_t)offset, (off_t)size, POSIX_FADV_DONTNEED);
}

void os_disable_read_ahead(int fd)
{
    (void)posix_fadvise(fd, 0, 0, POSIX_FADV_RANDOM);
}

/* The kernel reports a write-back error once for each open file, to whoever asks first. A writer
 * that waits for its pages may thus take the report that a sync on another thread should have had.
 * So the error is kept here, and a sync lets the waits under way end before it looks (I6). */
static pthread_rwlock_t write_back_lock = PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;
static atomic_bool write_back_failed;

int os_write_back(int fd, uint64_t offset, uint64_t size)
{
    const unsigned wait =
        SYNC_FILE_RANGE_WAIT_BEFORE | SYNC_FILE_RANGE_WRITE | SYNC_FILE_RANGE_WAIT_AFTER;
    pthread_rwlock_rdlock(&write_back_lock);
    bool failed = sync_file_range(fd, (off_t)offset, (off_t)size, wait) != 0 && errno != ENOSYS;
    if (failed)
        atomic_store(&write_back_failed, true);
    pthread_rwlock_unlock(&write_back_lock);
    return failed ? -1 : 0;
}

bool os_write_back_failed(void)
{
    pthread_rwlock_wrlock(&write_back_lock);
    bool failed = atomic_load(&write_back_failed);
    pthread_rwlock_unlock(&write_back_lock);
    return failed;
}

/* A classic POSIX lock would end when this process closes any other descriptor of the file. The
 * kind that is used here does not tell who holds it, so its length does. */
int os_lock_range(int fd, bool exclusive)
{
    struct flock range = {.l_type = exclusive ? F_WRLCK : F_RDLCK, .l_len = getpid()};
    int result = fcntl(fd, F_OFD_SETLK, &range);
    /* Some file systems turn flock into a lock on all of the file, so that we meet our own. */
    if (result != 0 && errno == EWOULDBLOCK) {
        bool whole =
            fcntl(fd, F_OFD_GETLK, &range) == 0 && range.l_type != F_UNLCK && range.l_len == 0;
        errno = whole ? EOPNOTSUPP : EWOULDBLOCK;
    }
    return result;
}

pid_t os_range_lock_holder(int fd)
{
    struct flock range = {.l_type = F_WRLCK, .l_len = 1};
    bool held = fcntl(fd, F_GETLK, &range) == 0 && range.l_type != F_UNLCK && range.l_pid == -1;
    return held && range.l_len > 1 && range.l_len <= INT_MAX ? (pid_t)range.l_len : 0;
}

/* A write lease is granted only to the sole open description of a file, and a read lease only while
 * nobody has it open for writing. */
static int probe(int fd, int lease)
{
    if (fcntl(fd, F_SETLEASE, lease) != 0)
        return errno == EAGAIN ? 1 : -1;
    return fcntl(fd, F_SETLEASE, F_UNLCK);
}

int os_probe_openers(int fd)
{
    return probe(fd, F_WRLCK);
}

int os_probe_writers(int fd)
{
    return probe(fd, F_RDLCK);
}
