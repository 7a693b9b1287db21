/* The calls of `struct io` on a simulated disk. */
#include "base/workers.h"
#include "tests/sim/dice.h"
#include "tests/sim/disk.h"
#include "tests/sim/tally.h"

#include <assert.h>
#include <errno.h>
#include <stdio.h>
#include <sys/stat.h>

/* As on ext4. */
#define LENGTH_LIMIT (16384 * GIB)
/* Several times what the longest start, stop or step of any workload needs. */
#define CALL_LIMIT 10000

static struct disk *disk_of(struct io *io)
{
    return (struct disk *)io;
}

static struct descriptor *descriptor_of(struct io *io, int fd)
{
    struct disk *disk = disk_of(io);
    assert(fd >= 0 && (size_t)fd < disk->descriptors.count && disk->descriptors.items[fd].inode);
    return &disk->descriptors.items[fd];
}

static struct inode *inode_of(struct io *io, int fd)
{
    return disk_of(io)->inodes.items[descriptor_of(io, fd)->inode - 1];
}

static struct inode *inode_to_change(struct io *io, int fd)
{
    assert(descriptor_of(io, fd)->flags & IO_WRITE);
    return inode_of(io, fd);
}

static void count_call(struct disk *disk)
{
    disk->calls++;
    assert(disk->calls < CALL_LIMIT && "the store hangs");
}

static bool fault_strikes(struct disk *disk, unsigned kind)
{
    if (!(disk->fault.calls & kind))
        return false;
    if (disk->fault.countdown > 0 && --disk->fault.countdown == 0)
        return disk->fault.struck = true;
    return disk->fault.struck && disk->fault.lasting;
}

/* Lets the test crash here, takes the call's time, and says whether it is to fail. */
static bool fails(struct io *io, unsigned kind, const char *name)
{
    struct disk *disk = disk_of(io);
    count_call(disk);
    if (disk->watch != NULL && kind != CALL_READ && !disk->dead) {
        enum worker caller = worker_become(WORKER_NONE); /* the watch may own another store */
        disk->watch(disk->watch_context, name);
        worker_become(caller);
    }
    disk->clock += 1e-4 + disk->delay;
    if (disk->dead)
        return true;
    if (disk->delay > 0)
        tally_add(MET_SLOW_CALL);
    if (!fault_strikes(disk, kind))
        return false;
    if (disk->fault.error == ENOSPC)
        tally_add(MET_NO_SPACE_IN_WRITE);
    else
        tally_add(kind == CALL_READ ? MET_READ_ERROR : MET_IO_ERROR);
    return true;
}

static void change_folder(struct io *io, const char *name, const char *from, uint64_t inode)
{
    struct entry entry = {.inode = inode};
    assert(strlen(name) < sizeof entry.name && strlen(from) < sizeof entry.from);
    (void)snprintf(entry.name, sizeof entry.name, "%s", name);
    (void)snprintf(entry.from, sizeof entry.from, "%s", from);
    entries_apply(&disk_of(io)->seen, &entry);
    vec_push(&disk_of(io)->changes, entry);
}

static int describe(const struct inode *inode, struct io_stat *stat)
{
    if (inode == NULL)
        return -ENOENT;
    *stat = inode->stat;
    stat->size = inode->seen.length;
    stat->allocated = ranges_size(&inode->allocated) * BLOCK;
    return 0;
}

static int sim_resolve(struct io *io, const char *path, char **resolved)
{
    (void)io;
    *resolved = memory_string(path);
    return 0;
}

static int sim_stat_path(struct io *io, const char *path, struct io_stat *stat)
{
    return describe(disk_find(disk_of(io), path), stat);
}

static int sim_set_mode(struct io *io, const char *path, uint32_t mode)
{
    if (fails(io, CALL_MODE, "set_mode"))
        return -EIO;
    struct inode *inode = disk_find(disk_of(io), path);
    if (inode == NULL)
        return -ENOENT;
    inode->stat.mode = S_IFREG | (mode & ALLPERMS);
    return 0;
}

static int sim_set_owner(struct io *io, int fd, uint32_t user, uint32_t group)
{
    if (fails(io, CALL_MODE, "set_owner"))
        return -EIO;
    inode_of(io, fd)->stat.user = user;
    inode_of(io, fd)->stat.group = group;
    return 0;
}

static int sim_rename(struct io *io, const char *from, const char *to, bool replace)
{
    if (fails(io, CALL_OTHER, "rename"))
        return -EIO;
    const struct inode *inode = disk_find(disk_of(io), from);
    if (inode == NULL)
        return -ENOENT;
    if (!replace && disk_find(disk_of(io), to) != NULL)
        return -EEXIST;
    const struct inode *in_the_way = disk_find(disk_of(io), to);
    if (disk_of(io)->like_smb && in_the_way != NULL) {
        vec_foreach (descriptor, &disk_of(io)->descriptors)
            assert(descriptor->inode != in_the_way->stat.inode);
        change_folder(io, to, "", 0);
        tally_add(MET_RENAME_IN_TWO_STEPS);
        if (fails(io, CALL_OTHER, "the rest of a rename"))
            return -EIO;
    }
    change_folder(io, to, from, inode->stat.inode);
    return 0;
}

static int sim_remove(struct io *io, const char *path)
{
    if (fails(io, CALL_OTHER, "remove"))
        return -EIO;
    if (disk_find(disk_of(io), path) == NULL)
        return -ENOENT;
    change_folder(io, path, "", 0);
    return 0;
}

static int sim_sync_folder(struct io *io, const char *path)
{
    (void)path;
    if (fails(io, CALL_SYNC, "sync_folder"))
        return -EIO;
    struct disk *disk = disk_of(io);
    vec_free(&disk->durable);
    vec_free(&disk->changes);
    disk->durable = entries_copy(&disk->seen);
    return 0;
}

static int sim_open(struct io *io, const char *path, unsigned flags)
{
    struct disk *disk = disk_of(io);
    struct inode *inode = disk_find(disk, path);
    if (inode == NULL && !(flags & IO_CREATE))
        return -ENOENT;
    if (fails(io, inode == NULL ? CALL_OTHER : CALL_READ, "create"))
        return -EIO;
    if (inode == NULL) {
        inode = memory_zeroed(sizeof *inode);
        vec_push(&disk->inodes, inode);
        inode->stat = (struct io_stat){.inode = disk->inodes.count, .mode = S_IFREG | 0644};
        inode->durable_stat = inode->stat;
        change_folder(io, path, "", inode->stat.inode);
    }
    /* Like any user but root. */
    if ((flags & IO_WRITE) && !(inode->stat.mode & S_IWUSR))
        return -EACCES;
    vec_push(&disk->descriptors, (struct descriptor){inode->stat.inode, flags});
    return (int)disk->descriptors.count - 1;
}

static void sim_close(struct io *io, int fd)
{
    descriptor_of(io, fd)->inode = 0;
}

static int sim_stat(struct io *io, int fd, struct io_stat *stat)
{
    return describe(inode_of(io, fd), stat);
}

static int sim_find_path(struct io *io, int fd, char **path)
{
    vec_foreach (entry, &disk_of(io)->seen)
        if (entry->inode == descriptor_of(io, fd)->inode) {
            *path = memory_string(entry->name);
            return 0;
        }
    return -ENOENT;
}

static uint64_t free_blocks(const struct disk *disk)
{
    return disk->capacity - MIN(disk->capacity, disk_used_blocks(disk));
}

static int sim_stat_disk(struct io *io, int fd, struct io_disk *disk)
{
    (void)fd;
    *disk = (struct io_disk){.name = "a simulated disk",
                             .free_bytes = free_blocks(disk_of(io)) * BLOCK,
                             .shared = disk_of(io)->like_smb,
                             .mandatory_locks = disk_of(io)->like_smb,
                             .displaced_owner = disk_of(io)->displaces_owner};
    return 0;
}

/* Returns how many of the bytes have blocks afterwards. */
static uint64_t allocate(struct io *io, struct inode *inode, uint64_t offset, uint64_t size)
{
    uint64_t room = free_blocks(disk_of(io));
    struct range blocks = {offset / BLOCK, divide_up(offset + size, BLOCK)};
    struct ranges gaps = ranges_gaps(&inode->allocated, blocks);
    vec_foreach (gap, &gaps) {
        if (range_size(*gap) > room) {
            blocks.stop = gap->start + room;
            break;
        }
        room -= range_size(*gap);
    }
    vec_free(&gaps);
    ranges_add(&inode->allocated, blocks);
    return MIN(size, MAX(blocks.stop * BLOCK, offset) - offset);
}

/* Checks the alignment of direct I/O, and gives how much of a transfer is done. */
static size_t transfer_size(struct io *io, int fd, const void *bytes, size_t size, uint64_t offset)
{
    struct disk *disk = disk_of(io);
    uint64_t unit = descriptor_of(io, fd)->flags & IO_DIRECT ? BLOCK : 1;
    assert((uintptr_t)bytes % unit == 0 && size % unit == 0 && offset % unit == 0);
    if (size > 0 && disk->short_calls && dice_one_in(&disk->dice, 2))
        return (1 + dice_below(&disk->dice, size / unit)) * unit;
    return size;
}

static ssize_t sim_read(struct io *io, int fd, void *bytes, size_t size, uint64_t offset)
{
    if (fails(io, CALL_READ, "read"))
        return -EIO;
    const struct content *seen = &inode_of(io, fd)->seen;
    size = transfer_size(io, fd, bytes, size, offset);
    size = MIN(size, seen->length - MIN(seen->length, offset));
    content_read(seen, bytes, size, offset);
    return (ssize_t)size;
}

static ssize_t sim_write(struct io *io, int fd, const void *bytes, size_t size, uint64_t offset)
{
    bool direct = (descriptor_of(io, fd)->flags & IO_DIRECT) != 0;
    if (fails(io, direct ? CALL_WRITE | CALL_DIRECT_WRITE : CALL_WRITE, "write"))
        return disk_of(io)->dead ? -EIO : -disk_of(io)->fault.error;
    if (size == 0)
        return 0;
    if (offset + size > LENGTH_LIMIT)
        return -EFBIG;
    struct inode *inode = inode_to_change(io, fd);
    size = allocate(io, inode, offset, transfer_size(io, fd, bytes, size, offset));
    if (size == 0) {
        disk_of(io)->fault.struck |= disk_of(io)->cannot_reserve;
        return -ENOSPC;
    }
    inode_change(disk_of(io), inode,
                 (struct change){CHANGE_WRITE, offset, size, memory_copy(bytes, size)});
    if (offset + size > inode->seen.length)
        inode_change(disk_of(io), inode,
                     (struct change){.kind = CHANGE_GROW, .offset = offset + size});
    return (ssize_t)size;
}

/* A failed sync loses writes for good, yet reads show them until the cache is dropped. */
static int sim_sync(struct io *io, int fd)
{
    struct disk *disk = disk_of(io);
    struct inode *inode = inode_of(io, fd);
    assert(!inode->sync_failed && "I6: a failed sync is never retried");
    inode->sync_failed = fails(io, CALL_SYNC, "sync");
    vec_foreach (change, &inode->changes)
        if (!inode->sync_failed || change->kind != CHANGE_WRITE || dice_one_in(&disk->dice, 3))
            change_apply(change, &inode->durable);
    inode_forget_changes(inode);
    inode->durable_stat = inode->stat;
    return inode->sync_failed ? -EIO : 0;
}

static void sim_drop_cache(struct io *io, int fd)
{
    struct inode *inode = inode_of(io, fd);
    if (inode->changes.count > 0)
        return; /* dirty pages stay */
    content_free(&inode->seen);
    inode->seen = content_copy(&inode->durable);
}

static int sim_set_length(struct io *io, int fd, uint64_t length)
{
    if (fails(io, CALL_OTHER, "set_length"))
        return -EIO;
    if (length > LENGTH_LIMIT)
        return -EFBIG;
    struct inode *inode = inode_to_change(io, fd);
    if (length <= inode->seen.length)
        ranges_remove(&inode->allocated, (struct range){divide_up(length, BLOCK), UINT64_MAX});
    inode_change(disk_of(io), inode, (struct change){.kind = CHANGE_LENGTH, .offset = length});
    return 0;
}

static int sim_reserve(struct io *io, int fd, uint64_t offset, uint64_t size)
{
    if (fails(io, CALL_OTHER, "reserve"))
        return -EIO;
    if (disk_of(io)->cannot_reserve) {
        tally_add(MET_CANNOT_RESERVE);
        return -EOPNOTSUPP;
    }
    return allocate(io, inode_to_change(io, fd), offset, size) == size ? 0 : -ENOSPC;
}

static int sim_punch(struct io *io, int fd, uint64_t offset, uint64_t size)
{
    if (fails(io, CALL_OTHER, "punch"))
        return -EIO;
    struct inode *inode = inode_to_change(io, fd);
    struct range whole = {divide_up(offset, BLOCK), (offset + size) / BLOCK};
    if (whole.start < whole.stop)
        ranges_remove(&inode->allocated, whole);
    inode_change(disk_of(io), inode,
                 (struct change){.kind = CHANGE_PUNCH, .offset = offset, .size = size});
    return 0;
}

static int sim_own(struct io *io, const char *path, struct io **owned, struct error *err)
{
    (void)path, (void)err;
    *owned = io;
    return 0;
}

static void sim_disown(struct io *owned)
{
    (void)owned;
}

/* A disk has one process, so every lock is free. */
static int sim_lock(struct io *io, int fd, bool exclusive, pid_t *holder)
{
    (void)exclusive;
    (void)descriptor_of(io, fd);
    *holder = 0;
    return 0;
}

static int sim_lock_range(struct io *io, int fd)
{
    (void)descriptor_of(io, fd);
    return 0;
}

/* Like a lease, it also sees the caller's own other descriptors. */
static int sim_probe(struct io *io, int fd)
{
    if (disk_of(io)->probe_fails) {
        if (disk_of(io)->has_reader)
            tally_add(MET_BLIND_PROBE);
        return -EACCES; /* as for a file of another user */
    }
    unsigned opens = 0;
    vec_foreach (descriptor, &disk_of(io)->descriptors)
        opens += descriptor->inode == descriptor_of(io, fd)->inode;
    return opens > 1 || disk_of(io)->has_reader;
}

static double sim_now(struct io *io)
{
    count_call(disk_of(io));
    return disk_of(io)->clock;
}

static void sim_sleep(struct io *io, double seconds)
{
    disk_of(io)->clock += seconds;
}

static uint64_t sim_random(struct io *io)
{
    return dice_roll(&disk_of(io)->dice);
}

void disk_set_calls(struct disk *disk)
{
    disk->io = (struct io){
        .resolve = sim_resolve,
        .stat_path = sim_stat_path,
        .set_mode = sim_set_mode,
        .set_owner = sim_set_owner,
        .rename = sim_rename,
        .remove = sim_remove,
        .sync_folder = sim_sync_folder,
        .own = sim_own,
        .disown = sim_disown,
        .open = sim_open,
        .close = sim_close,
        .stat = sim_stat,
        .find_path = sim_find_path,
        .stat_disk = sim_stat_disk,
        .read = sim_read,
        .write = sim_write,
        .sync = sim_sync,
        .set_length = sim_set_length,
        .reserve = sim_reserve,
        .punch = sim_punch,
        .drop_cache = sim_drop_cache,
        .lock = sim_lock,
        .lock_range = sim_lock_range,
        .probe = sim_probe,
        .now = sim_now,
        .sleep = sim_sleep,
        .random = sim_random,
    };
}
