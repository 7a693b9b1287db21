/* The calls that the Unix systems have in one form, and what their layers share. */
#include "base/os/unix.h"

#include "base/os/os.h"

#include <fcntl.h>
#include <string.h>
#include <sys/file.h>
#include <sys/ioctl.h>
#include <sys/random.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

int os_lock(int fd, bool exclusive)
{
    return flock(fd, (exclusive ? LOCK_EX : LOCK_SH) | LOCK_NB);
}

void os_unlock(int fd)
{
    (void)flock(fd, LOCK_UN);
}

int os_random(void *bytes, size_t size)
{
    return getentropy(bytes, size);
}

int os_terminal_width(int fd)
{
    struct winsize size;
    return ioctl(fd, TIOCGWINSZ, &size) == 0 ? size.ws_col : -1;
}

int unix_rename_by_link(const char *from, const char *to)
{
    return link(from, to) == 0 ? unlink(from) : -1;
}

void unix_read_text(const char *path, char *text, size_t size)
{
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    ssize_t length = fd >= 0 ? OS_RETRY(read(fd, text, size - 1)) : 0;
    text[length > 0 ? length : 0] = '\0';
    if (fd >= 0)
        close(fd);
}

void unix_close_between(int first, int stop)
{
    for (int fd = first; fd < stop; fd++)
        close(fd);
}

int unix_reach(int fd, const char *path, bool listening)
{
    struct sockaddr_un name = {.sun_family = AF_UNIX};
    if (strlen(path) >= sizeof name.sun_path) {
        errno = ENAMETOOLONG;
        return -1;
    }
    memcpy(name.sun_path, path, strlen(path));
    return listening ? bind(fd, (struct sockaddr *)&name, sizeof name)
                     : connect(fd, (struct sockaddr *)&name, sizeof name);
}

void unix_set_option(int fd, int level, int name, int value)
{
    (void)setsockopt(fd, level, name, &value, sizeof value);
}
