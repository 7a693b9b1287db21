/* Preloaded by the posix stage of scripts/test, to give the daemon and h5py the locks of macOS.
 * There flock takes a range that covers every offset, belongs to the open file, meets fcntl's locks
 * and names no process. That is Linux's open file description lock. */
#include <errno.h>
#include <fcntl.h>
#include <sys/file.h>
#include <sys/syscall.h>
#include <unistd.h>

int flock(int fd, int operation)
{
    struct flock all = {.l_type = F_UNLCK};
    if ((operation & LOCK_UN) == 0)
        all.l_type = (operation & LOCK_EX) != 0 ? F_WRLCK : F_RDLCK;
    int result = fcntl(fd, (operation & LOCK_NB) != 0 ? F_OFD_SETLK : F_OFD_SETLKW, &all);
    /* Only flock gives a lock that the descriptor's access mode does not allow. */
    return result != 0 && errno == EBADF ? (int)syscall(SYS_flock, fd, operation) : result;
}
