/* What macOS and plain POSIX cannot do with a file. Each caller has a safe way to go on. */
#include "base/os/os.h"
#include "base/os/unix.h"

/* posix_fallocate changes the length, and macOS's F_PREALLOCATE takes no range. */
int os_reserve(UNUSED int fd, UNUSED uint64_t offset, UNUSED uint64_t size)
{
    return unix_unsupported();
}

/* macOS has SEEK_DATA. But a caller takes a hole for zeros without reading it, and we have no Mac
 * on which to show that no data is ever passed over. */
off_t os_next_data(UNUSED int fd, UNUSED uint64_t from)
{
    return unix_unsupported();
}

off_t os_next_hole(UNUSED int fd, UNUSED uint64_t from)
{
    return unix_unsupported();
}

void os_refresh(UNUSED int fd)
{
}

bool os_bypasses_cache(UNUSED int fd)
{
    return false;
}

void os_drop_cache(UNUSED int fd, UNUSED uint64_t offset, UNUSED uint64_t size)
{
}

int os_write_back(UNUSED int fd, UNUSED uint64_t offset, UNUSED uint64_t size)
{
    return 0;
}

/* macOS keeps the locks of flock and of fcntl in one list, and flock's cover every offset. So a
 * range would keep libhdf5's readers out, and any of them would pass for a second daemon. */
int os_lock_range(UNUSED int fd, UNUSED bool exclusive)
{
    return unix_unsupported();
}

int os_lock_past_end(UNUSED int fd)
{
    return unix_unsupported();
}

pid_t os_range_lock_holder(UNUSED int fd)
{
    return 0;
}

int os_probe_openers(UNUSED int fd)
{
    return unix_unsupported();
}

int os_probe_writers(UNUSED int fd)
{
    return unix_unsupported();
}
