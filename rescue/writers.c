/* No one sign is enough. libhdf5 locks a file that it writes, also across NFS, but not in SWMR mode
 * or with locking turned off. A lease sees every writer on this host, but only the file's owner
 * gets one. /proc gives the pid, but only of our own user's processes. */
#include "rescue/writers.h"

#include "base/text.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <signal.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

/* The mode of a link in /proc/PID/fd is that in which the file was opened. */
static bool process_writes(const char *pid, const struct stat *file)
{
    char *path = text_format("/proc/%s/fd", pid);
    DIR *folder = opendir(path);
    free(path);
    if (folder == NULL)
        return false;
    bool writes = false;
    for (const struct dirent *entry; !writes && (entry = readdir(folder)) != NULL;) {
        struct stat link, target;
        writes = fstatat(dirfd(folder), entry->d_name, &link, AT_SYMLINK_NOFOLLOW) == 0 &&
                 link.st_mode & S_IWUSR && fstatat(dirfd(folder), entry->d_name, &target, 0) == 0 &&
                 target.st_dev == file->st_dev && target.st_ino == file->st_ino;
    }
    closedir(folder);
    return writes;
}

static char *describe_process(const char *pid)
{
    char *path = text_format("/proc/%s/comm", pid);
    char name[32] = "";
    FILE *file = fopen(path, "re");
    if (file != NULL && fgets(name, sizeof name, file) != NULL)
        name[strcspn(name, "\n")] = '\0';
    if (file != NULL)
        fclose(file);
    free(path);
    return text_format("process %s (%s)", pid, name);
}

static char *find_process(int fd)
{
    struct stat file;
    DIR *processes = fstat(fd, &file) == 0 ? opendir("/proc") : NULL;
    if (processes == NULL)
        return NULL;
    char *found = NULL;
    for (const struct dirent *entry; found == NULL && (entry = readdir(processes)) != NULL;)
        if (entry->d_name[0] >= '1' && entry->d_name[0] <= '9' &&
            process_writes(entry->d_name, &file))
            found = describe_process(entry->d_name);
    closedir(processes);
    return found;
}

char *writers_find(int fd)
{
    bool locked = flock(fd, LOCK_SH | LOCK_NB) != 0 && errno == EWOULDBLOCK;
    flock(fd, LOCK_UN);
    signal(SIGIO, SIG_IGN);
    int lease = fcntl(fd, F_SETLEASE, F_RDLCK) == 0 ? 0 : errno;
    if (lease == 0)
        fcntl(fd, F_SETLEASE, F_UNLCK);
    char *process = lease != 0 ? find_process(fd) : NULL;
    if (process != NULL)
        return process;
    /* NFS also answers EAGAIN when it merely holds no delegation. */
    struct statfs disk;
    bool local = fstatfs(fd, &disk) == 0 && disk.f_type != NFS_SUPER_MAGIC &&
                 disk.f_type != CIFS_SUPER_MAGIC && disk.f_type != SMB2_SUPER_MAGIC;
    return locked || (lease == EAGAIN && local) ? memory_string("another process") : NULL;
}
