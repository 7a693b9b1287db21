#include "daemon/logs.h"

#include "base/os/os.h"
#include "base/path.h"
#include "base/text.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#define LOG_LIMIT ((off_t)MIB)
#define KEPT_SECONDS ((time_t)7 * 24 * 3600)
#define KEY_LENGTH 16

/* The log is shared with any daemon that races with this one, so it is emptied only once it is
 * long. */
int logs_open(const struct runtime_entry *entry, struct error *err)
{
    struct stat log;
    int afresh = stat(entry->log, &log) == 0 && log.st_size > LOG_LIMIT ? O_TRUNC : 0;
    int fd = open(entry->log, O_WRONLY | O_CREAT | O_APPEND | afresh, 0600);
    if (fd < 0)
        return error_set(err, ERROR_REFUSED, "cannot open %s: %s", entry->log, strerror(errno));
    (void)os_lock(fd, false);
    return fd;
}

/* The runtime folder may be one in which the user keeps logs of other programs. */
static bool is_log(const char *name)
{
    return strspn(name, "0123456789abcdef") == KEY_LENGTH && strcmp(name + KEY_LENGTH, ".log") == 0;
}

static void prune(const char *folder, const char *name)
{
    char *log = text_format("%s/%s", folder, name);
    char *marker = text_format("%s/%.*s.store", folder, KEY_LENGTH, name);
    struct stat file;
    bool kept = access(marker, F_OK) == 0 && stat(log, &file) == 0 &&
                time(NULL) - file.st_mtime < KEPT_SECONDS;
    int fd = kept ? -1 : path_open(log, O_RDONLY);
    if (fd >= 0 && os_lock(fd, true) == 0)
        (void)unlink(log);
    if (fd >= 0)
        close(fd);
    free(marker);
    free(log);
}

void logs_prune(const struct runtime_entry *entry)
{
    char *folder = text_format("%.*s", (int)(strrchr(entry->log, '/') - entry->log), entry->log);
    DIR *listing = opendir(folder);
    if (listing != NULL) {
        for (const struct dirent *file = readdir(listing); file != NULL; file = readdir(listing))
            if (is_log(file->d_name))
                prune(folder, file->d_name);
        closedir(listing);
    }
    free(folder);
}
