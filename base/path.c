#include "base/path.h"

#include "base/os/os.h"
#include "base/text.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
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

/* NOLINTNEXTLINE(misc-no-recursion): realpath fails with ELOOP on a chain of links that is long */
char *path_resolve(const char *path)
{
    char *resolved = realpath(path, NULL);
    if (resolved != NULL || errno != ENOENT)
        return resolved;
    const char *slash = strrchr(path, '/');
    const char *base = slash != NULL ? slash + 1 : path;
    char *parent = text_format("%.*s.", (int)(base - path), path);
    char *folder = *base != '\0' ? realpath(parent, NULL) : NULL;
    free(parent);
    if (folder == NULL)
        return NULL;
    char target[PATH_MAX + 1] = {0};
    if (readlink(path, target, PATH_MAX) < 0) {
        resolved = text_format("%s/%s", strcmp(folder, "/") == 0 ? "" : folder, base);
    } else {
        char *next = text_format("%s/%s", target[0] == '/' ? "" : folder, target);
        resolved = path_resolve(next);
        free(next);
    }
    free(folder);
    return resolved;
}

struct os_file_system path_file_system(const char *path)
{
    char *copy = memory_string(path);
    struct os_file_system found = {0};
    int fd = open(dirname(copy), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (fd >= 0) {
        (void)os_file_system(fd, &found);
        close(fd);
    }
    free(copy);
    return found;
}
