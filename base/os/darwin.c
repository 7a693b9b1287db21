/* The calls that are macOS's own. No test can run this file, so all that can be said in POSIX is in
 * the fallback_ files instead. */
#include "base/os/os.h"
#include "base/os/unix.h"

#include <fcntl.h>
#include <libproc.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/event.h>
#include <sys/mount.h>
#include <sys/socket.h>
#include <sys/sysctl.h>
#include <sys/un.h>
#include <time.h>
#include <unistd.h>

/* Of a search for a writer. */
#define MOST_PROCESSES 8192
#define MOST_DESCRIPTORS 4096

/* None counts as local, since macOS does not tell us who has a file open. Its SMB client turns
 * every flock, even a shared one, into the server's exclusive lock on all of the file. */
static const struct {
    const char *type;
    struct os_file_system traits;
} file_systems[] = {
    {"apfs", {"APFS", .copies_on_write = true}},
    {"hfs", {.name = "HFS+"}},
    {"exfat", {.name = "exFAT"}},
    {"msdos", {.name = "FAT"}},
    {"ntfs", {.name = "NTFS"}},
    {"tmpfs", {"tmpfs", .in_memory = true}},
    {"nfs", {"NFS", .remote = true}},
    {"smbfs", {"SMB", .remote = true, .mandatory_locks = true}},
};

/* A file system may answer a request that it does not know in any of these ways. */
static bool is_unsupported(void)
{
    return errno == ENOTSUP || errno == EOPNOTSUPP || errno == ENOTTY || errno == EINVAL;
}

static int translated(int result)
{
    return result != 0 && is_unsupported() ? unix_unsupported() : result;
}

int os_file_system(int fd, struct os_file_system *found)
{
    struct statfs disk;
    if (fstatfs(fd, &disk) != 0)
        return -1;
    *found = (struct os_file_system){.name = "an unknown file system"};
    for (size_t i = 0; i < sizeof file_systems / sizeof *file_systems; i++)
        if (strcmp(file_systems[i].type, disk.f_fstypename) == 0)
            *found = file_systems[i].traits;
    found->free_bytes = disk.f_blocks > 0 ? disk.f_bavail * disk.f_bsize : UINT64_MAX;
    return 0;
}

uint64_t os_modified(const struct stat *file)
{
    return (uint64_t)file->st_mtimespec.tv_sec * 1000000000 + (uint64_t)file->st_mtimespec.tv_nsec;
}

int os_descriptor_path(int fd, char path[PATH_MAX])
{
    return fcntl(fd, F_GETPATH, path);
}

int os_rename_exclusive(const char *from, const char *to)
{
    int result = renamex_np(from, to, RENAME_EXCL);
    return result != 0 && is_unsupported() ? translated(unix_rename_by_link(from, to)) : result;
}

/* fsync hands the bytes to the drive, and F_FULLFSYNC empties the drive's cache. The SMB client
 * knows the second only for some servers and for no folder, and does not wait in it for its own
 * cache, so fsync comes first. On a share that alone has the server flush, which is all that Linux
 * does too. On a local disk that can be written it is not enough. */
int os_sync(int fd)
{
    struct statfs disk;
    if (OS_RETRY(fsync(fd)) != 0)
        return -1;
    if (OS_RETRY(fcntl(fd, F_FULLFSYNC)) == 0)
        return 0;
    if (!is_unsupported() || fstatfs(fd, &disk) != 0)
        return -1;
    return (disk.f_flags & (MNT_LOCAL | MNT_RDONLY)) == MNT_LOCAL ? unix_unsupported() : 0;
}

int os_sync_data(int fd)
{
    return os_sync(fd);
}

/* It refuses a range that is not whole blocks of the file system. */
int os_punch(int fd, uint64_t offset, uint64_t size)
{
    fpunchhole_t hole = {.fp_offset = (off_t)offset, .fp_length = (off_t)size};
    return translated(OS_RETRY(fcntl(fd, F_PUNCHHOLE, &hole)));
}

int os_bypass_cache(int fd, bool bypass)
{
    return fcntl(fd, F_NOCACHE, bypass ? 1 : 0);
}

void os_disable_read_ahead(int fd)
{
    (void)fcntl(fd, F_RDAHEAD, 0);
}

static bool writes_file(pid_t pid, const struct stat *file)
{
    struct proc_fdinfo all[MOST_DESCRIPTORS];
    int count = proc_pidinfo(pid, PROC_PIDLISTFDS, 0, all, sizeof all) / (int)sizeof *all;
    for (int i = 0; i < count; i++) {
        struct vnode_fdinfo each;
        if (all[i].proc_fdtype == PROX_FDTYPE_VNODE &&
            proc_pidfdinfo(pid, all[i].proc_fd, PROC_PIDFDVNODEINFO, &each, sizeof each) > 0 &&
            (each.pfi.fi_openflags & FWRITE) != 0 && each.pvi.vi_stat.vst_ino == file->st_ino &&
            each.pvi.vi_stat.vst_dev == (uint32_t)file->st_dev)
            return true;
    }
    return false;
}

bool os_find_writer(int fd, struct os_process *writer)
{
    struct stat file;
    pid_t all[MOST_PROCESSES];
    int count = fstat(fd, &file) == 0 ? proc_listallpids(all, sizeof all) : 0;
    for (int i = 0; i < count; i++)
        if (writes_file(all[i], &file)) {
            *writer = (struct os_process){.pid = all[i]};
            (void)proc_name(all[i], writer->name, sizeof writer->name);
            return true;
        }
    return false;
}

int os_peer(int fd, pid_t *pid, uid_t *user)
{
    if (user != NULL && getpeereid(fd, user, &(gid_t){0}) != 0)
        return -1;
    return pid != NULL ? getsockopt(fd, SOL_LOCAL, LOCAL_PEERPID, pid, &(socklen_t){sizeof *pid})
                       : 0;
}

void os_tcp_keep_alive(int fd, int idle, int interval, int tries)
{
    unix_set_option(fd, SOL_SOCKET, SO_KEEPALIVE, 1);
    unix_set_option(fd, IPPROTO_TCP, TCP_KEEPALIVE, idle);
    unix_set_option(fd, IPPROTO_TCP, TCP_KEEPINTVL, interval);
    if (tries > 0)
        unix_set_option(fd, IPPROTO_TCP, TCP_KEEPCNT, tries);
}

/* It counts whole seconds, and takes 0 for no limit. */
void os_tcp_limit_wait(int fd, double seconds)
{
    unix_set_option(fd, IPPROTO_TCP, TCP_RXT_CONNDROPTIME, (int)(seconds + 0.999));
}

/* A queue is readable while it has an event, and no child inherits one. */
int os_watch_process(pid_t pid)
{
    struct kevent end = {(uintptr_t)pid, EVFILT_PROC, EV_ADD, NOTE_EXIT, 0, NULL};
    int queue = kqueue();
    if (queue < 0 || kevent(queue, &end, 1, NULL, 0, NULL) == 0)
        return queue;
    int cause = errno;
    close(queue);
    errno = cause;
    return -1;
}

const char *os_program_name(void)
{
    return getprogname();
}

void os_program_path(char path[PATH_MAX])
{
    if (proc_pidpath(getpid(), path, PATH_MAX) <= 0)
        path[0] = '\0';
}

void os_own_program(char path[PATH_MAX])
{
    os_program_path(path);
}

void os_name_thread(const char *name)
{
    (void)pthread_setname_np(name);
}

void os_boot_id(char id[OS_BOOT_ID_SIZE])
{
    if (sysctlbyname("kern.bootsessionuuid", id, &(size_t){OS_BOOT_ID_SIZE}, NULL, 0) != 0)
        id[0] = '\0';
}

/* Unlike Linux's clock of this name, this goes on while the machine sleeps. */
double os_elapsed(void)
{
    return (double)clock_gettime_nsec_np(CLOCK_MONOTONIC_RAW) / 1e9;
}
