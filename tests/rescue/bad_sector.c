/* Preloaded into a process, this fails every pread that covers the offset $BAD_OFFSET. */
#include <dlfcn.h>
#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

static ssize_t read_or_fail(int fd, void *bytes, size_t size, off64_t offset)
{
    const char *setting = getenv("BAD_OFFSET");
    off64_t bad = setting != NULL ? strtoll(setting, NULL, 10) : -1;
    if (offset <= bad && bad < offset + (off64_t)size) {
        errno = EIO;
        return -1;
    }
    return ((__typeof__(&pread64))dlsym(RTLD_NEXT, "pread64"))(fd, bytes, size, offset);
}

ssize_t pread(int fd, void *bytes, size_t size, off_t offset)
{
    return read_or_fail(fd, bytes, size, offset);
}

ssize_t pread64(int fd, void *bytes, size_t size, off64_t offset)
{
    return read_or_fail(fd, bytes, size, offset);
}
