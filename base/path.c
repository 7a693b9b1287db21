#include "base/path.h"

#include "base/os/os.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

int path_open(const char *path, int flags)
{
    int fd = open(path, flags | O_CLOEXEC | O_NONBLOCK);
    struct stat file;
    if (fd >= 0 || errno != EAGAIN || stat(path, &file) != 0 || !S_ISREG(file.st_mode))
        return fd;
    /* Only a lease makes a regular file answer so, and a blocking open waits for its end. */
    return OS_RETRY(open(path, flags | O_CLOEXEC));
}
