/* Preloaded into a process, this kills it just before its Nth change to a file. N is
 * $KILL_BEFORE_WRITE, which is read at each call so that a process can set it for itself. */
#include <dlfcn.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static void count_write(void)
{
    static long count;
    const char *fatal = getenv("KILL_BEFORE_WRITE");
    if (fatal != NULL && ++count == strtol(fatal, NULL, 10))
        raise(SIGKILL);
}

#define COUNTED(name, ...)                                                                         \
    (count_write(), ((__typeof__(&(name)))dlsym(RTLD_NEXT, #name))(__VA_ARGS__))

ssize_t pwrite(int fd, const void *bytes, size_t size, off_t offset)
{
    return COUNTED(pwrite, fd, bytes, size, offset);
}

ssize_t pwrite64(int fd, const void *bytes, size_t size, off64_t offset)
{
    return COUNTED(pwrite64, fd, bytes, size, offset);
}

int ftruncate(int fd, off_t length)
{
    return COUNTED(ftruncate, fd, length);
}

int ftruncate64(int fd, off64_t length)
{
    return COUNTED(ftruncate64, fd, length);
}

int rename(const char *from, const char *to)
{
    return COUNTED(rename, from, to);
}

int unlink(const char *path)
{
    return COUNTED(unlink, path);
}
