/* What the layers of this folder share. Nothing outside it includes this. */
#ifndef BASE_OS_UNIX_H
#define BASE_OS_UNIX_H

#include <errno.h>
#include <stdbool.h>
#include <stddef.h>

static inline int unix_unsupported(void)
{
    errno = EOPNOTSUPP;
    return -1;
}

/* os_rename_exclusive for a file system that has hard links, since a link never replaces. */
int unix_rename_by_link(const char *from, const char *to);
/* The start of a small file, or "". This and the next are safe between fork and exec. */
void unix_read_text(const char *path, char *text, size_t size);
void unix_close_between(int first, int stop);
/* Binds or connects a Unix socket, or fails with ENAMETOOLONG. */
int unix_reach(int fd, const char *path, bool listening);
/* Sets an option of a socket, as a hint. */
void unix_set_option(int fd, int level, int name, int value);

#endif
