/* Sockets, on macOS and with plain POSIX. */
#include "base/os/os.h"
#include "base/os/unix.h"

#include <fcntl.h>
#include <sys/socket.h>
#include <unistd.h>

/* Passes on a failure to make the socket. A program that another thread starts before the flags are
 * set inherits it. */
static int set_flags(int fd, bool blocking)
{
    if (fd >= 0) {
        (void)fcntl(fd, F_SETFD, FD_CLOEXEC);
        (void)fcntl(fd, F_SETFL, blocking ? 0 : O_NONBLOCK);
    }
    return fd;
}

int os_socket(int family, bool blocking)
{
    return set_flags(socket(family, SOCK_STREAM, 0), blocking);
}

int os_socket_pair(int ends[2])
{
    if (socketpair(AF_UNIX, SOCK_STREAM, 0, ends) != 0)
        return -1;
    set_flags(ends[0], true);
    set_flags(ends[1], true);
    return 0;
}

int os_accept(int listener)
{
    return set_flags(accept(listener, NULL, NULL), false);
}

ssize_t os_send(int fd, const void *bytes, size_t size, UNUSED bool more)
{
    return send(fd, bytes, size < OS_TRANSFER_LIMIT ? size : OS_TRANSFER_LIMIT, MSG_NOSIGNAL);
}

/* The file gets its mode from the umask. Nobody can connect meanwhile, since it does not listen. */
int os_bind_unix(int fd, const char *path)
{
    return unix_reach(fd, path, true) == 0 ? chmod(path, 0600) : -1;
}

int os_connect_unix(int fd, const char *path)
{
    return unix_reach(fd, path, false);
}

int os_hold_socket(UNUSED const char *path)
{
    return unix_unsupported();
}

bool os_find_held_socket(UNUSED pid_t holder, UNUSED const char *name, UNUSED char path[PATH_MAX])
{
    return false;
}

void os_tcp_limit_backoff(UNUSED int fd, UNUSED double seconds)
{
}

/* The system's own limits end such a connection, only later. */
bool os_tcp_is_silent(UNUSED int fd, UNUSED int tries, UNUSED double seconds)
{
    return false;
}
