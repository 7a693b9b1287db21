/* Finds out whether another process has the file open, and so may hold an old header. */
#ifndef STORE_READERS_H
#define STORE_READERS_H

#include "base/file.h"

enum readers {
    READERS_NONE,
    READERS_SOME,
    READERS_UNKNOWN, /* the file system cannot tell, so there may always be some */
};

enum readers readers_detect(const struct file *file);

#endif
