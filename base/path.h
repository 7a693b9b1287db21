/* Paths that users give us, which may name anything. */
#ifndef BASE_PATH_H
#define BASE_PATH_H

#include "base/os/os.h"

/* open(2) of an existing file, with O_CLOEXEC. It never waits for the other end of a FIFO, so the
 * caller can go on to refuse one. It does wait for a lease, such as the one with which a daemon
 * looks for readers. Returns a descriptor, or -1 and sets errno. */
int path_open(const char *path, int flags);

/* realpath(3) for a file that may not exist yet, even at the far end of a link. The caller frees
 * the result. Returns NULL and sets errno if the file's folder cannot be found. */
char *path_resolve(const char *path);

/* The file system of the folder that holds `path`. If that cannot be told, nothing in it is set. */
struct os_file_system path_file_system(const char *path);

#endif
