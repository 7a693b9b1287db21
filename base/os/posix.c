/* The plainest form of what darwin.c does, so that the rest of macOS's layer can run on Linux. */
#include "base/os/os.h"
#include "base/os/unix.h"

#include <sys/socket.h>
#include <sys/statvfs.h>
#include <unistd.h>

int os_file_system(int fd, struct os_file_system *found)
{
    struct statvfs disk;
    if (fstatvfs(fd, &disk) != 0)
        return -1;
    *found = (struct os_file_system){
        .name = "an unknown file system",
        .free_bytes = disk.f_blocks > 0 ? disk.f_bavail * (uint64_t)disk.f_frsize : UINT64_MAX,
    };
    return 0;
}

int os_descriptor_path(UNUSED int fd, UNUSED char path[PATH_MAX])
{
    return unix_unsupported();
}

int os_rename_exclusive(const char *from, const char *to)
{
    return unix_rename_by_link(from, to);
}

/* On Linux these flush the drive's cache. POSIX does not promise that. */
int os_sync_data(int fd)
{
    return fdatasync(fd);
}

int os_sync(int fd)
{
    return fsync(fd);
}

int os_punch(UNUSED int fd, UNUSED uint64_t offset, UNUSED uint64_t size)
{
    return unix_unsupported();
}

int os_bypass_cache(UNUSED int fd, bool bypass)
{
    return bypass ? unix_unsupported() : 0;
}

void os_disable_read_ahead(UNUSED int fd)
{
}

bool os_find_writer(UNUSED int fd, UNUSED struct os_process *writer)
{
    return false;
}

void os_tcp_keep_alive(int fd, UNUSED int idle, UNUSED int interval, UNUSED int tries)
{
    unix_set_option(fd, SOL_SOCKET, SO_KEEPALIVE, 1);
}

void os_tcp_limit_wait(UNUSED int fd, UNUSED double seconds)
{
}

int os_watch_process(UNUSED pid_t pid)
{
    return unix_unsupported();
}

void os_name_thread(UNUSED const char *name)
{
}
