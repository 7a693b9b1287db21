/* The real system calls, on disks that we do not have. The linker sends a few of them here. */
#include "base/io.h"
#include "base/memory.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <semaphore.h>
#include <setjmp.h>
#include <stdarg.h>
#include <unistd.h>

#include <cmocka.h>

static struct {
    bool refuses_direct, is_direct;
    size_t sector;
    bool loses_write_back;
    sem_t error_taken;
} disk;

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp): the linker's names */
int __real_fcntl(int fd, int command, ...);
ssize_t __real_pread(int fd, void *bytes, size_t size, off_t offset);
ssize_t __real_pwrite(int fd, const void *bytes, size_t size, off_t offset);

/* O_DIRECT is only pretended, so that any file system will do. */
int __wrap_fcntl(int fd, int command, long argument)
{
    if (command == F_GETFL)
        return __real_fcntl(fd, F_GETFL) | (disk.is_direct ? O_DIRECT : 0);
    if (command != F_SETFL)
        return __real_fcntl(fd, command, argument);
    bool direct = (argument & O_DIRECT) != 0;
    errno = EINVAL;
    if (direct && disk.refuses_direct)
        return -1;
    disk.is_direct = direct;
    return 0;
}

static bool is_misaligned(size_t size, off_t offset)
{
    errno = EINVAL;
    return disk.is_direct && (size | (size_t)offset) % disk.sector != 0;
}

ssize_t __wrap_pread(int fd, void *bytes, size_t size, off_t offset)
{
    return is_misaligned(size, offset) ? -1 : __real_pread(fd, bytes, size, offset);
}

ssize_t __wrap_pwrite(int fd, const void *bytes, size_t size, off_t offset)
{
    return is_misaligned(size, offset) ? -1 : __real_pwrite(fd, bytes, size, offset);
}

/* Takes the kernel's one report of the error, so that fdatasync succeeds, and is slow to return. */
int __wrap_sync_file_range(int fd, off_t offset, off_t size, unsigned flags)
{
    (void)fd, (void)offset, (void)size, (void)flags;
    if (!disk.loses_write_back)
        return 0;
    sem_post(&disk.error_taken);
    usleep(100000);
    errno = EIO;
    return -1;
}
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */

static int open_scratch(struct io *io)
{
    char path[] = "/tmp/test_io_system-XXXXXX";
    close(mkstemp(path));
    int fd = io->open(io, path, IO_WRITE | IO_DIRECT);
    assert_true(fd >= 0);
    unlink(path);
    return fd;
}

static void test_sectors_may_be_larger_than_our_blocks(void **state)
{
    (void)state;
    struct io *io = io_system();
    char *written = memset(memory_blocks(BLOCK), 7, BLOCK);
    char *read = memory_blocks(BLOCK);
    disk.sector = 16 * KIB;
    int fd = open_scratch(io);
    assert_int_equal(io->write(io, fd, written, BLOCK, BLOCK), BLOCK);
    disk.is_direct = true; /* as for a file that is only read */
    assert_int_equal(io->read(io, fd, read, BLOCK, BLOCK), BLOCK);
    assert_memory_equal(read, written, BLOCK);
    assert_int_equal(io->sync(io, fd), 0);
    io->close(io, fd);
    free(read);
    free(written);
}

static void *write_a_block(void *fd)
{
    static const char block[BLOCK];
    (void)io_system()->write(io_system(), *(int *)fd, block, BLOCK, 0);
    return NULL;
}

static void test_i6_a_sync_fails_if_a_writer_took_the_report_of_its_error(void **state)
{
    (void)state;
    struct io *io = io_system();
    disk.refuses_direct = disk.loses_write_back = true;
    disk.is_direct = false;
    sem_init(&disk.error_taken, 0, 0);
    int fd = open_scratch(io);
    pthread_t writer;
    assert_int_equal(pthread_create(&writer, NULL, write_a_block, &fd), 0);
    sem_wait(&disk.error_taken);
    int result = io->sync(io, fd);
    pthread_join(writer, NULL);
    assert_int_equal(result, -EIO);

    int other = open_scratch(io);
    assert_int_equal(io->sync(io, other), 0); /* a daemon's other files go on */
    io->close(io, other);
    io->close(io, fd);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_sectors_may_be_larger_than_our_blocks),
        cmocka_unit_test(test_i6_a_sync_fails_if_a_writer_took_the_report_of_its_error),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
