/* This process and its threads on Linux, and what /proc tells of other processes. */
#include "base/os/os.h"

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
#include <time.h>
#include <unistd.h>

int os_pipe(int ends[2])
{
    return pipe2(ends, O_CLOEXEC);
}

void os_close_from(int first)
{
    closefrom(first);
}

int os_die_with_parent(pid_t parent)
{
    return prctl(PR_SET_PDEATHSIG, SIGKILL) == 0 && getppid() == parent ? 0 : -1;
}

int os_watch_process(pid_t pid)
{
    return (int)syscall(SYS_pidfd_open, pid, 0);
}

const char *os_program_name(void)
{
    return program_invocation_short_name;
}

void os_program_path(char path[PATH_MAX])
{
    ssize_t length = readlink("/proc/self/exe", path, PATH_MAX - 1);
    path[length > 0 ? length : 0] = '\0';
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

double os_elapsed(void)
{
    struct timespec now;
    clock_gettime(CLOCK_BOOTTIME, &now);
    return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

void os_share_heaps(void)
{
#ifdef M_ARENA_MAX /* glibc keeps up to eight for each core */
    (void)mallopt(M_ARENA_MAX, 2);
#endif
}

void os_prefer_huge_pages(void *memory, size_t size)
{
    (void)madvise(memory, size, MADV_HUGEPAGE);
}

/* Gives "" if the file cannot be read. */
static void read_first_line(const char *path, char *line, int size)
{
    FILE *file = fopen(path, "re");
    bool read = file != NULL && fgets(line, size, file) != NULL;
    line[read ? strcspn(line, "\n") : 0] = '\0';
    if (file != NULL)
        (void)fclose(file);
}

void os_boot_id(char id[OS_BOOT_ID_SIZE])
{
    read_first_line("/proc/sys/kernel/random/boot_id", id, OS_BOOT_ID_SIZE);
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

/* The mode of a descriptor's link is that in which the file was opened. */
static bool writes_file(const char *link, const void *sought)
{
    const struct stat *file = sought;
    struct stat found;
    return lstat(link, &found) == 0 && (found.st_mode & S_IWUSR) != 0 && stat(link, &found) == 0 &&
           found.st_dev == file->st_dev && found.st_ino == file->st_ino;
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
        read_first_line(path, writer->name, sizeof writer->name);
    }
    return found;
}
