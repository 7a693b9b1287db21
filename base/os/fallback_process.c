/* Processes, on macOS and with plain POSIX. */
#include "base/os/os.h"
#include "base/os/unix.h"

#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <time.h>
#include <unistd.h>

#define PARENT_CHECK_NANOSECONDS 50000000

/* A program that another thread starts before the flags are set inherits the pipe. */
int os_pipe(int ends[2])
{
    if (pipe(ends) != 0)
        return -1;
    (void)fcntl(ends[0], F_SETFD, FD_CLOEXEC);
    (void)fcntl(ends[1], F_SETFD, FD_CLOEXEC);
    return 0;
}

/* On macOS this is bounded even where RLIMIT_NOFILE is infinite. */
void os_close_from(int first)
{
    unix_close_between(first, getdtablesize());
}

static void *watch_parent(void *parent)
{
    while (getppid() == *(const pid_t *)parent)
        nanosleep(&(struct timespec){0, PARENT_CHECK_NANOSECONDS}, NULL);
    kill(getpid(), SIGKILL);
    return NULL;
}

int os_die_with_parent(pid_t parent)
{
    static pid_t watched;
    pthread_t thread;
    watched = parent;
    if (getppid() != parent || pthread_create(&thread, NULL, watch_parent, &watched) != 0)
        return -1;
    return pthread_detach(thread);
}

double os_coarse_now(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

void os_prefer_huge_pages(UNUSED void *memory, UNUSED size_t size)
{
}

void os_share_heaps(void)
{
}
