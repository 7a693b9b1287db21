/* No one sign is enough. libhdf5 locks a file that it writes, also across NFS, but not in SWMR mode
 * or with locking turned off. A probe sees every writer on this host, but works only for the file's
 * owner, and NFS raises false alarms. A search gives the pid, but only of our user's processes. */
#include "rescue/writers.h"

#include "base/os/os.h"
#include "base/text.h"

#include <signal.h>

char *writers_find(int fd)
{
    bool locked = os_lock(fd, false) != 0 && errno == EWOULDBLOCK;
    os_unlock(fd);
    signal(SIGIO, SIG_IGN);
    int probed = os_probe_writers(fd);
    struct os_process writer;
    if (probed != 0 && os_find_writer(fd, &writer))
        return text_format("process %ld (%s)", (long)writer.pid, writer.name);
    struct os_file_system disk;
    bool local = os_file_system(fd, &disk) == 0 && !disk.remote;
    return locked || (probed == 1 && local) ? memory_string("another process") : NULL;
}
