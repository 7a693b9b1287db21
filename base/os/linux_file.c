/* Files, the page cache and locks on Linux. */
#include "base/os/os.h"
#include "base/os/unix.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/statfs.h>
#include <unistd.h>

/* By their numbers in statfs(2), which older headers lack for many. Overlays and FUSE are not
 * local: their files can be reached by a way that this mount does not see. */
static const struct {
    uint32_t type;
    struct os_file_system traits;
} file_systems[] = {
    {0xef53, {"ext4", .local = true}},
    {0x58465342, {"XFS", .local = true}},
    {0xf2f52010, {"F2FS", .local = true}},
    {0x3153464a, {"JFS", .local = true}},
    {0x7366746e, {"NTFS", .local = true}},
    {0x2011bab0, {"exFAT", .local = true}},
    {0x4d44, {"FAT", .local = true}},
    {0x73717368, {"SquashFS", .local = true}},
    {0x9123683e, {"Btrfs", .local = true, .copies_on_write = true}},
    {0x2fc12fc1, {"ZFS", .local = true, .copies_on_write = true}},
    {0xca451a4e, {"bcachefs", .local = true, .copies_on_write = true}},
    {0x01021994, {"tmpfs", .local = true, .in_memory = true}},
    {0x858458f6, {"ramfs", .local = true, .in_memory = true}},
    {0x6969, {"NFS", .remote = true}},
    {0x517b, {"SMB", .remote = true, .mandatory_locks = true}},
    {0xff534d42, {"SMB", .remote = true, .mandatory_locks = true}},
    {0xfe534d42, {"SMB", .remote = true, .mandatory_locks = true}},
    {0x01021997, {"9p", .remote = true}},
    {0x65735546, {.name = "FUSE"}},
    {0x794c7630, {.name = "an overlay"}},
    {0x0bd00bd0, {"Lustre", .remote = true}},
    {0x47504653, {"GPFS", .remote = true}},
    {0x00c36400, {"CephFS", .remote = true}},
};

int os_file_system(int fd, struct os_file_system *found)
{
    struct statfs disk;
    if (fstatfs(fd, &disk) != 0)
        return -1;
    *found = (struct os_file_system){.name = "an unknown file system"};
    for (size_t i = 0; i < sizeof file_systems / sizeof *file_systems; i++)
        if (file_systems[i].type == (uint32_t)disk.f_type)
            *found = file_systems[i].traits;
    found->free_bytes = disk.f_blocks > 0 ? disk.f_bavail * (uint64_t)disk.f_frsize : UINT64_MAX;
    return 0;
}

void os_refresh(int fd)
{
    (void)statx(fd, "", AT_EMPTY_PATH | AT_STATX_FORCE_SYNC, STATX_BASIC_STATS, &(struct statx){0});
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
    /* Older ZFS lacks the flag. */
    return unix_rename_by_link(from, to);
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

off_t os_next_data(int fd, uint64_t from)
{
    return lseek(fd, (off_t)from, SEEK_DATA);
}

off_t os_next_hole(int fd, uint64_t from)
{
    return lseek(fd, (off_t)from, SEEK_HOLE);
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

int os_write_back(int fd, uint64_t offset, uint64_t size)
{
    const unsigned wait =
        SYNC_FILE_RANGE_WAIT_BEFORE | SYNC_FILE_RANGE_WRITE | SYNC_FILE_RANGE_WAIT_AFTER;
    return sync_file_range(fd, (off_t)offset, (off_t)size, wait) == 0 || errno == ENOSYS ? 0 : -1;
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

int os_lock_past_end(int fd)
{
    struct flock range = {.l_type = F_WRLCK, .l_start = (off_t)1 << 62, .l_len = 1};
    int result = fcntl(fd, F_OFD_SETLK, &range);
    if (result != 0 && errno == EACCES) /* as SMB has it */
        errno = EWOULDBLOCK;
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
