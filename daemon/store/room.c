/* A full disk must reject a change before the catalog has it. So the store sets disk blocks aside
 * for all that a change will write. Some file systems cannot do that: ext3 lacks the call, and on
 * btrfs and ZFS every write needs new blocks. There the store watches the free space instead, and
 * stops short of the end. Only another program can then take what it was counting on. */
#include "daemon/store/state.h"

#include <errno.h>

/* With this much to spare, the answer is trusted for a moment: on a share, asking is slow. */
#define AMPLE_ROOM GIB
#define AMPLE_SECONDS 0.05

static bool has_room(struct store *store, uint64_t size)
{
    struct io_disk disk;
    if (store->io->stat_disk(store->io, store->data.fd, &disk) != 0)
        return true; /* the write itself will tell */
    if (disk.free_bytes >= size + AMPLE_ROOM)
        atomic_store(&store->room_is_ample_until, store_now(store) + AMPLE_SECONDS);
    return disk.free_bytes >= size;
}

int room_check(struct store *store, uint64_t size, struct error *err)
{
    if (!store->cannot_reserve)
        return 0;
    if (size < AMPLE_ROOM / 2 && store_now(store) < atomic_load(&store->room_is_ample_until))
        return 0;
    if (has_room(store, size))
        return 0;
    space_punch(store->space);
    return has_room(store, size) ? 0 : file_error(store->path, "grow", -ENOSPC, err);
}
