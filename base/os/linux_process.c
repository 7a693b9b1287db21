/* This process and its threads on Linux, and what /proc tells of other processes. */
#include "base/os/os.h"
#include "base/os/unix.h"

#include <dirent.h>
#include <fcntl.h>
#include <malloc.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>
#include <time.h>
#include <unistd.h>

/* A build for an old glibc lacks these numbers, though the kernel that runs it may know them. */
#ifndef SYS_pidfd_open
#define SYS_pidfd_open 434
#endif
#ifndef SYS_close_range
#define SYS_close_range 436
#endif

int os_pipe(int ends[2])
{
    return pipe2(ends, O_CLOEXEC);
}

/* Above every open descriptor. The limit is too, but it can be a billion. */
static int descriptor_bound(void)
{
    static const char field[] = "\nFDSize:";
    char status[1024];
    unix_read_text("/proc/self/status", status, sizeof status);
    const char *size = strstr(status, field);
    return size != NULL ? (int)strtol(size + strlen(field), NULL, 10) : getdtablesize();
}

void os_close_from(int first)
{
    if (syscall(SYS_close_range, first, UINT_MAX, 0) != 0) /* before Linux 5.9 */
        unix_close_between(first, descriptor_bound());
}

int os_die_with_parent(pid_t parent)
{
    return prctl(PR_SET_PDEATHSIG, SIGKILL) == 0 && getppid() == parent ? 0 : -1;
}

int os_watch_process(pid_t pid)
{
    return (int)syscall(SYS_pidfd_open, pid, 0);
}

void os_name_thread(const char *name)
{
    (void)prctl(PR_SET_NAME, name);
}

double os_coarse_now(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
    return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

void os_share_heaps(void)
{
#ifdef M_ARENA_MAX /* glibc keeps up to eight for each core */
    (void)mallopt(M_ARENA_MAX, 2);
    /* It would raise this by itself, and large buffers would then leave holes in the heaps. */
    (void)mallopt(M_MMAP_THRESHOLD, 256 * 1024);
#endif
}

void os_prefer_huge_pages(void *memory, size_t size)
{
    (void)madvise(memory, size, MADV_HUGEPAGE);
}

typedef bool link_test(const char *link, const void *sought);

/* Gives the link in /proc of a descriptor that passes a test. Linux shows a process's descriptors
 * only to those who may debug it, so this lets in nobody new. */
static bool find_descriptor(pid_t pid, link_test *test, const void *sought, char link[PATH_MAX])
{
    (void)snprintf(link, PATH_MAX, "/proc/%d/fd", pid);
    DIR *listing = opendir(link);
    if (listing == NULL)
        return false;
    bool found = false;
    for (const struct dirent *entry; !found && (entry = readdir(listing)) != NULL;) {
        (void)snprintf(link, PATH_MAX, "/proc/%d/fd/%s", pid, entry->d_name);
        found = test(link, sought);
    }
    closedir(listing);
    return found;
}

static bool leads_to_name(const char *link, const void *name)
{
    char target[PATH_MAX + 1] = {0};
    const char *slash = readlink(link, target, PATH_MAX) > 0 ? strrchr(target, '/') : NULL;
    if (slash == NULL || strncmp(slash + 1, name, strlen(name)) != 0)
        return false;
    const char *rest = slash + 1 + strlen(name);
    return *rest == '\0' || strcmp(rest, " (deleted)") == 0;
}

bool os_find_held_socket(pid_t holder, const char *name, char path[PATH_MAX])
{
    return find_descriptor(holder, leads_to_name, name, path);
}

/* The mode of a descriptor's link is that in which the file was opened. Its file may be on any
 * mount, and stat would wait for one whose server is away. */
static bool writes_file(const char *link, const void *sought)
{
    const struct stat *file = sought;
    struct stat mode;
    struct statx found;
    return lstat(link, &mode) == 0 && (mode.st_mode & S_IWUSR) != 0 &&
           statx(AT_FDCWD, link, AT_STATX_DONT_SYNC, STATX_INO, &found) == 0 &&
           makedev(found.stx_dev_major, found.stx_dev_minor) == file->st_dev &&
           found.stx_ino == file->st_ino;
}

bool os_find_writer(int fd, struct os_process *writer)
{
    struct stat file;
    DIR *processes = fstat(fd, &file) == 0 ? opendir("/proc") : NULL;
    if (processes == NULL)
        return false;
    char path[PATH_MAX];
    bool found = false;
    for (const struct dirent *entry; !found && (entry = readdir(processes)) != NULL;) {
        writer->pid = (pid_t)strtol(entry->d_name, NULL, 10);
        found = writer->pid > 0 && find_descriptor(writer->pid, writes_file, &file, path);
    }
    closedir(processes);
    if (found) {
        (void)snprintf(path, sizeof path, "/proc/%d/comm", writer->pid);
        unix_read_text(path, writer->name, sizeof writer->name);
        writer->name[strcspn(writer->name, "\n")] = '\0';
    }
    return found;
}
