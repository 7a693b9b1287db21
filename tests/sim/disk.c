/* The state of a simulated disk, and what a crash leaves of it. */
#include "tests/sim/disk.h"

#include "tests/sim/dice.h"

#include <assert.h>

struct disk *disk_new(uint64_t seed)
{
    struct disk *disk = memory_zeroed(sizeof *disk);
    disk->dice = seed;
    disk->clock = 1;
    disk->capacity = DISK_CAPACITY;
    disk_set_calls(disk);
    return disk;
}

static void inode_touch(const struct disk *disk, struct inode *inode)
{
    inode->stat.modified = (uint64_t)(disk->clock * 1e9);
}

void inode_change(const struct disk *disk, struct inode *inode, struct change change)
{
    change_apply(&change, &inode->seen);
    vec_push(&inode->changes, change);
    inode_touch(disk, inode);
}

void inode_forget_changes(struct inode *inode)
{
    vec_foreach (change, &inode->changes)
        free(change->bytes);
    vec_free(&inode->changes);
}

void disk_free(struct disk *disk)
{
    vec_foreach (inode, &disk->inodes) {
        content_free(&(*inode)->seen);
        content_free(&(*inode)->durable);
        inode_forget_changes(*inode);
        vec_free(&(*inode)->allocated);
        free(*inode);
    }
    vec_free(&disk->inodes);
    vec_free(&disk->seen);
    vec_free(&disk->durable);
    vec_free(&disk->changes);
    vec_free(&disk->descriptors);
    free(disk);
}

uint64_t disk_used_blocks(const struct disk *disk)
{
    uint64_t used = 0;
    vec_foreach (entry, &disk->seen)
        used += ranges_size(&disk->inodes.items[entry->inode - 1]->allocated);
    return used;
}

struct inode *disk_find(const struct disk *disk, const char *path)
{
    vec_foreach (entry, &disk->seen)
        if (strcmp(entry->name, path) == 0)
            return disk->inodes.items[entry->inode - 1];
    return NULL;
}

void disk_put(struct disk *disk, const char *path, const void *bytes, size_t size)
{
    struct io *io = &disk->io;
    int fd = io->open(io, path, IO_WRITE | IO_CREATE);
    bool done = fd >= 0 && io->set_length(io, fd, 0) == 0 &&
                io->write(io, fd, bytes, size, 0) == (ssize_t)size && io->sync(io, fd) == 0 &&
                io->sync_folder(io, path) == 0;
    assert(done);
    io->close(io, fd);
}

void disk_set_content(struct disk *disk, const char *path, struct content content)
{
    struct inode *inode = disk_find(disk, path);
    inode_forget_changes(inode);
    content_free(&inode->seen);
    content_free(&inode->durable);
    inode->seen = content;
    inode->durable = content_copy(&content);
    ranges_add(&inode->allocated, (struct range){0, content.blocks.count});
    inode_touch(disk, inode);
    inode->durable_stat = inode->stat;
}

void disk_replace_by_copy(struct disk *disk, const char *path)
{
    const struct inode *original = disk_find(disk, path);
    int failed = disk->io.remove(&disk->io, path);
    assert(!failed);
    disk_put(disk, path, "", 0);
    disk_find(disk, path)->stat.mode = original->stat.mode;
    disk_set_content(disk, path, content_copy(&original->seen));
}

void disk_append(struct disk *disk, const char *path, const char *text)
{
    struct inode *inode = disk_find(disk, path);
    uint64_t end = inode->seen.length;
    inode_change(disk, inode,
                 (struct change){CHANGE_WRITE, end, strlen(text), memory_string(text)});
    inode_change(disk, inode, (struct change){.kind = CHANGE_GROW, .offset = end + strlen(text)});
}

void disk_touch(struct disk *disk, const char *path)
{
    disk->clock += 1e-4;
    inode_touch(disk, disk_find(disk, path));
}

void change_apply(const struct change *change, struct content *content)
{
    switch (change->kind) {
    case CHANGE_WRITE:
        content_write(content, change->bytes, change->size, change->offset);
        break;
    case CHANGE_PUNCH:
        content_zero(content, change->size, change->offset);
        break;
    case CHANGE_GROW:
        content->length = MAX(content->length, change->offset);
        break;
    case CHANGE_LENGTH:
        content_cut(content, change->offset);
        break;
    }
}

void entries_apply(struct entries *entries, const struct entry *change)
{
    for (size_t i = entries->count; i-- > 0;)
        if (strcmp(entries->items[i].name, change->name) == 0 ||
            strcmp(entries->items[i].name, change->from) == 0)
            vec_erase(entries, i, 1);
    if (change->inode != 0)
        vec_push(entries, *change);
}

struct entries entries_copy(const struct entries *entries)
{
    struct entries copy = {0};
    vec_foreach (entry, entries)
        vec_push(&copy, *entry);
    return copy;
}

static bool is_named(const struct entries *entries, uint64_t inode)
{
    vec_foreach (entry, entries)
        if (entry->inode == inode)
            return true;
    return false;
}

/* Inodes that no name can reach stay, empty, to keep the numbers of the others. */
static struct inode *add_inode(struct disk *next, const struct disk *disk, const struct inode *old)
{
    struct inode *inode = memory_zeroed(sizeof *inode);
    vec_push(&next->inodes, inode);
    uint64_t number = next->inodes.count;
    if (!is_named(&disk->durable, number) && !is_named(&disk->changes, number))
        return NULL;
    inode->durable = content_copy(&old->durable);
    inode->allocated = ranges_copy(&old->allocated);
    inode->stat = old->stat;
    inode->durable_stat = old->durable_stat;
    return inode;
}

static struct disk *next_disk(const struct disk *disk)
{
    struct disk *next = disk_new(disk->dice);
    next->clock = disk->clock + 1;
    next->cannot_reserve = disk->cannot_reserve;
    next->probe_fails = disk->probe_fails;
    next->like_smb = disk->like_smb;
    next->displaces_owner = disk->displaces_owner;
    next->durable = entries_copy(&disk->durable);
    return next;
}

struct disk *disk_after_kill(const struct disk *disk)
{
    struct disk *next = next_disk(disk);
    next->seen = entries_copy(&disk->seen);
    next->changes = entries_copy(&disk->changes);
    next->has_reader = disk->has_reader;
    vec_foreach (old, &disk->inodes) {
        struct inode *inode = add_inode(next, disk, *old);
        if (inode == NULL)
            continue;
        inode->seen = content_copy(&(*old)->seen);
        vec_foreach (change, &(*old)->changes) {
            struct change copy = *change;
            if (copy.bytes != NULL)
                copy.bytes = memory_copy(copy.bytes, copy.size);
            vec_push(&inode->changes, copy);
        }
    }
    return next;
}

/* How one file, or the folder, fares in a power cut. Mixing the extremes finds more than tossing a
 * coin for everything: most bugs need all of one file's changes and none of another's. */
enum luck {
    KEEP_NONE,
    KEEP_ALL,
    KEEP_LAST,
    KEEP_SOME,
    KEEP_SOME_SECTORS,
    KEEP_FIRST_SECTORS,
    LUCK_COUNT,
};

static bool survives(enum luck luck, bool last, uint64_t *dice)
{
    if (luck == KEEP_SOME)
        return dice_one_in(dice, 2);
    return luck == KEEP_LAST ? last : luck != KEEP_NONE;
}

static void tear(const struct change *change, struct content *content, enum luck luck,
                 uint64_t *dice)
{
    uint64_t stop = change->offset + change->size;
    uint64_t reached = change->offset + dice_below(dice, change->size + 1);
    for (uint64_t at = change->offset, step; at < stop; at += step) {
        step = MIN(stop - at, SECTOR - at % SECTOR);
        if (luck == KEEP_SOME_SECTORS ? dice_one_in(dice, 2) : at < reached)
            content_write(content, change->bytes + (at - change->offset), step, at);
    }
}

static void cut_power(struct inode *inode, const struct inode *old, uint64_t *dice)
{
    enum luck luck = dice_below(dice, LUCK_COUNT);
    for (size_t i = 0; i < old->changes.count; i++) {
        const struct change *change = &old->changes.items[i];
        if (change->kind == CHANGE_WRITE && luck >= KEEP_SOME_SECTORS)
            tear(change, &inode->durable, luck, dice);
        else if (survives(luck, i + 1 == old->changes.count, dice))
            change_apply(change, &inode->durable);
    }
    content_cut(&inode->durable, inode->durable.length);
    inode->seen = content_copy(&inode->durable);
    if (dice_one_in(dice, 2))
        inode->stat = inode->durable_stat;
    inode->durable_stat = inode->stat;
}

struct disk *disk_after_power_cut(const struct disk *disk, uint64_t *dice)
{
    struct disk *next = next_disk(disk);
    enum luck luck = dice_below(dice, KEEP_SOME + 1);
    for (size_t i = 0; i < disk->changes.count; i++)
        if (survives(luck, i + 1 == disk->changes.count, dice))
            entries_apply(&next->durable, &disk->changes.items[i]);
    next->seen = entries_copy(&next->durable);
    vec_foreach (old, &disk->inodes) {
        struct inode *inode = add_inode(next, disk, *old);
        if (inode != NULL)
            cut_power(inode, *old, dice);
    }
    return next;
}

uint64_t disk_hash(const struct disk *disk)
{
    uint64_t hash = disk->changes.count;
    vec_foreach (entry, &disk->seen) {
        const struct inode *inode = disk->inodes.items[entry->inode - 1];
        hash += XXH3_64bits_withSeed(entry->name, strlen(entry->name),
                                     content_hash(&inode->seen) + inode->changes.count);
    }
    return hash;
}
