/* Finds out whether another process is writing a file. */
#ifndef RESCUE_WRITERS_H
#define RESCUE_WRITERS_H

/* NULL if none is, and otherwise words for it such as "process 4121 (python)", which the caller
 * frees. `fd` is open for reading only, and this process has no other descriptor of the file. */
char *writers_find(int fd);

#endif
