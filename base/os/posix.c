/* The calls that POSIX lacks or has only lately, but that the Unix systems have in one form. */
#include "base/os/os.h"

#include <sys/file.h>
#include <sys/ioctl.h>
#include <sys/random.h>
#include <unistd.h>

off_t os_next_data(int fd, uint64_t from)
{
    return lseek(fd, (off_t)from, SEEK_DATA);
}

off_t os_next_hole(int fd, uint64_t from)
{
    return lseek(fd, (off_t)from, SEEK_HOLE);
}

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
