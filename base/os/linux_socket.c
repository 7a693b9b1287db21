/* Sockets on Linux. */
#include "base/os/os.h"
#include "base/os/unix.h"

#include <fcntl.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

/* Since Linux 6.15. Before that, probes slow down to one in two minutes. */
#ifndef TCP_RTO_MAX_MS
#define TCP_RTO_MAX_MS 44
#endif

int os_socket(int family, bool blocking)
{
    return socket(family, SOCK_STREAM | SOCK_CLOEXEC | (blocking ? 0 : SOCK_NONBLOCK), 0);
}

int os_socket_pair(int ends[2])
{
    return socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends);
}

int os_accept(int listener)
{
    return accept4(listener, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
}

ssize_t os_send(int fd, const void *bytes, size_t size, bool more)
{
    return send(fd, bytes, size, MSG_NOSIGNAL | (more ? MSG_MORE : 0));
}

/* A descriptor of the socket's folder gives it a short name under /proc. */
static int reach_at_any_length(int fd, const char *path, bool listening)
{
    const char *slash = strrchr(path, '/');
    char name[PATH_MAX];
    if (strlen(path) < sizeof((struct sockaddr_un){0}.sun_path) || slash == NULL ||
        snprintf(name, sizeof name, "%.*s/", (int)(slash - path), path) >= PATH_MAX)
        return unix_reach(fd, path, listening);
    int folder = open(name, O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (folder < 0)
        return -1;
    (void)snprintf(name, sizeof name, "/proc/self/fd/%d%s", folder, slash);
    int result = unix_reach(fd, name, listening);
    int cause = errno;
    close(folder);
    errno = cause;
    return result;
}

int os_bind_unix(int fd, const char *path)
{
    /* The file takes the mode of the socket. */
    return fchmod(fd, 0600) == 0 ? reach_at_any_length(fd, path, true) : -1;
}

int os_connect_unix(int fd, const char *path)
{
    return reach_at_any_length(fd, path, false);
}

/* Others connect through the descriptor's link in /proc: see os_find_held_socket. */
int os_hold_socket(const char *path)
{
    return open(path, O_PATH | O_CLOEXEC);
}

void os_tcp_keep_alive(int fd, int idle, int interval, int tries)
{
    unix_set_option(fd, SOL_SOCKET, SO_KEEPALIVE, 1);
    unix_set_option(fd, IPPROTO_TCP, TCP_KEEPIDLE, idle);
    unix_set_option(fd, IPPROTO_TCP, TCP_KEEPINTVL, interval);
    if (tries > 0)
        unix_set_option(fd, IPPROTO_TCP, TCP_KEEPCNT, tries);
}

void os_tcp_limit_wait(int fd, double seconds)
{
    unix_set_option(fd, IPPROTO_TCP, TCP_USER_TIMEOUT, (int)(seconds * 1000));
}

void os_tcp_limit_backoff(int fd, double seconds)
{
    unix_set_option(fd, IPPROTO_TCP, TCP_RTO_MAX_MS, (int)(seconds * 1000));
}

bool os_tcp_is_silent(int fd, int tries, double seconds)
{
    struct tcp_info info;
    return getsockopt(fd, IPPROTO_TCP, TCP_INFO, &info, &(socklen_t){sizeof info}) == 0 &&
           info.tcpi_retransmits + info.tcpi_probes >= tries &&
           info.tcpi_last_ack_recv > seconds * 1000;
}
