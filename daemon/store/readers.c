#include "daemon/store/readers.h"

enum readers readers_detect(const struct file *file)
{
    int result = file->io->probe(file->io, file->fd);
    if (result < 0)
        return READERS_UNKNOWN;
    return result == 0 ? READERS_NONE : READERS_SOME;
}
