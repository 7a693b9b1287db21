/* Which program, peer and boot this is, and what time it is, on Linux. POSIX has no calls for most
 * of this, and nothing safe can stand in for them, so the POSIX layer on Linux uses this file too.
 */
#include "base/os/os.h"
#include "base/os/unix.h"

#include <stdio.h>
#include <sys/socket.h>
#include <time.h>
#include <unistd.h>

uint64_t os_modified(const struct stat *file)
{
    return (uint64_t)file->st_mtim.tv_sec * 1000000000 + (uint64_t)file->st_mtim.tv_nsec;
}

const char *os_program_name(void)
{
    return program_invocation_short_name;
}

void os_program_path(char path[PATH_MAX])
{
    ssize_t length = readlink("/proc/self/exe", path, PATH_MAX - 1);
    path[length > 0 ? length : 0] = '\0';
}

void os_own_program(char path[PATH_MAX])
{
    (void)snprintf(path, PATH_MAX, "/proc/self/exe");
}

int os_peer(int fd, pid_t *pid, uid_t *user)
{
    struct ucred peer;
    if (getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof peer}) != 0)
        return -1;
    if (pid != NULL)
        *pid = peer.pid;
    if (user != NULL)
        *user = peer.uid;
    return 0;
}

void os_boot_id(char id[OS_BOOT_ID_SIZE])
{
    unix_read_text("/proc/sys/kernel/random/boot_id", id, OS_BOOT_ID_SIZE);
}

double os_elapsed(void)
{
    struct timespec now;
    clock_gettime(CLOCK_BOOTTIME, &now);
    return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}
