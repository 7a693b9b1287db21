/* Promises that each layer keeps in a way of its own. scripts/test runs this against Linux's layer
 * and the POSIX one. */
#include "base/clock.h"
#include "base/os/os.h"

#include <fcntl.h>
#include <setjmp.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cmocka.h>

#define PATIENCE 60

/* As on the kernels of many clusters. */
long __wrap_syscall(long number, ...); /* NOLINT: the linker chooses the name */
long __wrap_syscall(long number, ...)  /* NOLINT */
{
    (void)number;
    errno = ENOSYS;
    return -1;
}

static void descriptors_are_closed_without_close_range(void **state)
{
    (void)state;
    int kept = fcntl(STDERR_FILENO, F_DUPFD, 99);
    int first = fcntl(STDERR_FILENO, F_DUPFD, kept + 1);
    int last = fcntl(STDERR_FILENO, F_DUPFD, 1023);
    assert_int_equal(last, 1023);
    os_close_from(first);
    assert_int_equal(close(kept), 0);
    assert_int_equal(close(first), -1);
    assert_int_equal(close(last), -1);
}

static _Noreturn void hang_until_orphaned(pid_t parent, int pipe)
{
    alarm(2 * PATIENCE);
    if (os_die_with_parent(parent) != 0 || write(pipe, "", 1) != 1)
        _exit(1);
    for (;;)
        pause();
}

static void a_process_dies_with_its_parent(void **state)
{
    (void)state;
    int ends[2];
    char byte = 0;
    assert_int_equal(os_pipe(ends), 0);
    pid_t parent = fork();
    if (parent == 0) {
        parent = getpid();
        if (fork() == 0)
            hang_until_orphaned(parent, ends[1]);
        close(ends[1]);
        _exit(wait(NULL) < 0);
    }
    close(ends[1]);
    assert_int_equal(read(ends[0], &byte, 1), 1);
    kill(parent, SIGKILL);
    waitpid(parent, NULL, 0);
    assert_true(clock_poll(ends[0], POLLIN, PATIENCE) & POLLHUP);
    close(ends[0]);
}

static void a_socket_is_ours_alone_and_stays_out_of_other_programs(void **state)
{
    (void)state;
    char folder[] = "/tmp/h5w-XXXXXX";
    char path[PATH_MAX];
    struct stat file;
    (void)snprintf(path, sizeof path, "%s/socket", mkdtemp(folder));
    umask(0);
    int listener = os_socket(AF_UNIX, true);
    int client = os_socket(AF_UNIX, true);
    assert_int_equal(os_bind_unix(listener, path), 0);
    assert_int_equal(stat(path, &file), 0);
    assert_int_equal(file.st_mode & 0777, 0600);
    assert_int_equal(listen(listener, 1), 0);
    assert_int_equal(os_connect_unix(client, path), 0);
    int accepted = os_accept(listener);
    assert_int_equal(fcntl(client, F_GETFL) & O_NONBLOCK, 0);
    assert_int_equal(fcntl(accepted, F_GETFL) & O_NONBLOCK, O_NONBLOCK);
    assert_int_equal(fcntl(client, F_GETFD), FD_CLOEXEC);
    assert_int_equal(fcntl(accepted, F_GETFD), FD_CLOEXEC);
    close(client);
    assert_int_equal(os_send(accepted, "", 1, false), -1); /* and no SIGPIPE */
    close(accepted);
    close(listener);
    unlink(path);
    rmdir(folder);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(descriptors_are_closed_without_close_range),
        cmocka_unit_test(a_process_dies_with_its_parent),
        cmocka_unit_test(a_socket_is_ours_alone_and_stays_out_of_other_programs),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
