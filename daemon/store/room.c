#include "daemon/store/room.h"

#include "base/workers.h"
#include "daemon/store/foreign.h"
#include "daemon/store/length.h"
#include "daemon/store/readers.h"

#include <assert.h>
#include <errno.h>
#include <pthread.h>

/* With this much free disk, the answer is trusted for a moment: on a share, asking is slow. */
#define AMPLE_DISK GIB
#define AMPLE_SECONDS 0.05
#define MOST_RECORDED_RUNS 65536

struct room {
    struct file *file;
    atomic_bool watches_disk;
    _Atomic double disk_is_ample_until;
    _Atomic uint64_t changes; /* raised after the call, so that a sync begun later covers it */
    struct range spare;       /* the commit thread's */

    pthread_mutex_t lock; /* for the rest */
    struct space *space;
    struct length *length;
    struct foreign *foreign;
    struct ranges unreserved; /* has no disk set aside, as far as we know */
    struct header live;       /* zeroed while the file may show anything */
    bool full;
    enum readers readers;    /* at the last look */
    bool no_readers_vouched; /* until the next trim */
};

static bool nobody_reads(struct room *room)
{
    room->readers = readers_detect(room->file);
    return room->readers == READERS_NONE ||
           (room->readers == READERS_UNKNOWN && room->no_readers_vouched);
}

struct room *room_new(struct file *file, const struct catalog *catalog, const struct header *live,
                      const struct ranges *known_free)
{
    struct room *room = memory_zeroed(sizeof *room);
    pthread_mutex_init(&room->lock, NULL);
    room->file = file;
    room->length = length_new(file);
    if (live != NULL)
        room->live = *live;
    struct ranges used = catalog_used_space(catalog);
    room->foreign = foreign_new(catalog);
    ranges_add_all(&used, foreign_kept(room->foreign));
    struct range adopted = {BLOCK, MAX(BLOCK, block_ceil(catalog->foreign_end))};
    uint64_t top = MAX(MAX(adopted.stop, ranges_end(&used)), block_ceil(room->live.end));
    ranges_add(&used, room->live.blocks);
    if (live == NULL || !nobody_reads(room))
        top = MAX(top, block_ceil(length_now(room->length)));
    if (file_disk(file).displaced_owner) /* I10: which may be about to make the file longer */
        top = MAX(top, block_ceil(length_now(room->length)) + LENGTH_SHARED_STEP);
    room->space = space_new(BLOCK, top, room->live.commit);

    /* Which gap an old tile left is not recorded, only when the last one was released. Nor is it
     * known where an adopted file has its own header, which is live until the first publish. */
    bool knows_header = range_size(room->live.blocks) > 0;
    room->unreserved = ranges_gaps(&used, (struct range){BLOCK, top});
    struct ranges reusable = {0};
    if (knows_header && !file_disk(file).displaced_owner)
        reusable = ranges_intersect(&room->unreserved, known_free);
    struct ranges released = ranges_without(&room->unreserved, &reusable);
    vec_foreach (gap, &reusable)
        space_return(room->space, *gap);
    vec_foreach (gap, &released)
        space_release(room->space, knows_header ? catalog->last_release : catalog->commit, *gap);
    vec_free(&reusable);
    vec_free(&released);
    ranges_add_all(&room->unreserved, space_free_blocks(room->space));
    ranges_add(&room->unreserved, adopted); /* another program's tiles may have holes */
    vec_free(&used);
    return room;
}

void room_free(struct room *room)
{
    pthread_mutex_destroy(&room->lock);
    space_free(room->space);
    free(room->length);
    foreign_free(room->foreign);
    vec_free(&room->unreserved);
    free(room);
}

static void reclaim(struct room *room)
{
    if (space_age(room->space) && nobody_reads(room))
        space_reuse_dead(room->space);
}

static int reserve(struct room *room, struct range blocks)
{
    struct io *io = room->file->io;
    struct ranges wanted = {&blocks, 1, 1};
    struct ranges lacking = ranges_intersect(&room->unreserved, &wanted);
    uint64_t length = length_now(room->length);
    int result = length_extend(room->length, blocks.stop, space_report(room->space).used);
    if (length_now(room->length) != length)
        room->changes++;
    for (size_t i = 0; result == 0 && i < lacking.count; i++) {
        struct range run = lacking.items[i];
        result = io->reserve(io, room->file->fd, run.start, range_size(run));
        if (result == -EOPNOTSUPP) /* room_check stands in */
            result = 0;
        if (result == 0)
            ranges_remove(&room->unreserved, run);
        else /* ext4 keeps what it got, and XFS cannot reserve it again */
            (void)io->punch(io, room->file->fd, run.start, range_size(run));
        room->changes++;
    }
    vec_free(&lacking);
    return result;
}

static int find_room(struct room *room, uint64_t size, uint64_t *address)
{
    const struct ranges *free_blocks = space_free_blocks(room->space);
    struct range run = space_first_fit(free_blocks, size);
    if (ranges_touch(&room->unreserved, (struct range){run.start, run.start + size})) {
        reclaim(room);
        run = space_first_fit(free_blocks, size);
    }
    *address = run.start;
    if (!ranges_touch(&room->unreserved, (struct range){run.start, run.start + size}))
        return 0;
    /* Each call stalls the writes in flight, so ask for much at a time. */
    uint64_t used = space_report(room->space).used;
    uint64_t slab = block_ceil(MAX(size, MIN(MAX(used / 4, MIB), 256 * MIB)));
    int result = reserve(room, (struct range){run.start, run.start + MIN(slab, range_size(run))});
    if (result == -ESTALE)
        return result;
    room->full = result != 0;
    if (result != 0)
        result = reserve(room, (struct range){run.start, run.start + size});
    if (result != 0) {
        struct ranges reserved = ranges_without(free_blocks, &room->unreserved);
        *address = space_first_fit(&reserved, size).start;
        vec_free(&reserved);
    }
    return *address != 0 ? 0 : result;
}

int room_take(struct room *room, uint64_t size, uint64_t *address, struct error *err)
{
    size = block_ceil(size);
    assert(size > 0);
    pthread_mutex_lock(&room->lock);
    int result = find_room(room, size, address);
    if (result == 0)
        space_take(room->space, (struct range){*address, *address + size});
    pthread_mutex_unlock(&room->lock);
    return result == 0 ? 0 : file_error(room->file->path, "grow", result, err);
}

bool room_take_at_once(struct room *room, uint64_t size, uint64_t *address)
{
    if (pthread_mutex_trylock(&room->lock) != 0) /* its holder may be at the disk */
        return false;
    uint64_t start = space_first_fit(space_free_blocks(room->space), block_ceil(size)).start;
    struct range blocks = {start, start + block_ceil(size)};
    bool is_reserved = !ranges_touch(&room->unreserved, blocks);
    if (is_reserved) {
        space_take(room->space, blocks);
        *address = start;
    }
    pthread_mutex_unlock(&room->lock);
    return is_reserved;
}

int room_reserve_used(struct room *room, struct range blocks, struct error *err)
{
    struct io *io = room->file->io;
    int result = io->reserve(io, room->file->fd, blocks.start, range_size(blocks));
    room->changes++;
    return result == 0 || result == -EOPNOTSUPP ? 0
                                                : file_error(room->file->path, "grow", result, err);
}

void room_return(struct room *room, uint64_t address, uint64_t size)
{
    pthread_mutex_lock(&room->lock);
    space_return(room->space, (struct range){address, address + block_ceil(size)});
    pthread_mutex_unlock(&room->lock);
}

void room_release(struct room *room, struct catalog *catalog)
{
    pthread_mutex_lock(&room->lock);
    struct ranges released = foreign_release(room->foreign, catalog);
    vec_foreach (blocks, &released)
        space_release(room->space, catalog->commit, *blocks);
    vec_free(&released);
    catalog->released.count = 0;
    pthread_mutex_unlock(&room->lock);
}

void room_published(struct room *room, const struct header *live)
{
    pthread_mutex_lock(&room->lock);
    space_published(room->space, live->commit, room->live.blocks);
    room->live = *live;
    reclaim(room);
    pthread_mutex_unlock(&room->lock);
}

void room_pin(struct room *room, uint64_t commit)
{
    pthread_mutex_lock(&room->lock);
    space_pin(room->space, commit);
    pthread_mutex_unlock(&room->lock);
}

void room_unpin(struct room *room, uint64_t commit)
{
    pthread_mutex_lock(&room->lock);
    space_unpin(room->space, commit);
    pthread_mutex_unlock(&room->lock);
}

void room_keep_spare(struct room *room)
{
    assert(worker_is(WORKER_COMMIT));
    if (room->live.end == 0) /* a file that has lost data must not grow yet */
        return;
    uint64_t last = range_size(room->live.blocks);
    uint64_t sizes[] = {block_ceil(last + MAX(last / 4, 256 * KIB)), last};
    struct error ignored = {0};
    uint64_t address = 0;
    for (size_t i = 0; i < COUNT_OF(sizes) && range_size(room->spare) == 0; i++)
        if (sizes[i] > 0 && room_take(room, sizes[i], &address, &ignored) == 0)
            room->spare = (struct range){address, address + sizes[i]};
    error_clear(&ignored);
}

struct range room_swap_spare(struct room *room, struct range blocks)
{
    assert(worker_is(WORKER_COMMIT));
    struct range spare = room->spare;
    room->spare = blocks;
    return spare;
}

void room_give_up_spare(struct room *room)
{
    struct range spare = room_swap_spare(room, (struct range){0, 0});
    room_return(room, spare.start, range_size(spare));
}

void room_watch_disk(struct room *room)
{
    room->watches_disk = true;
}

uint64_t room_free_disk(struct room *room)
{
    struct io_disk disk;
    struct io *io = room->file->io;
    return io->stat_disk(io, room->file->fd, &disk) == 0 ? disk.free_bytes : UINT64_MAX;
}

static bool disk_has(struct room *room, uint64_t size)
{
    uint64_t free_bytes = room_free_disk(room);
    if (free_bytes >= size + AMPLE_DISK)
        room->disk_is_ample_until = room->file->io->now(room->file->io) + AMPLE_SECONDS;
    return free_bytes >= size;
}

int room_check(struct room *room, uint64_t size, struct error *err)
{
    if (!room->watches_disk)
        return 0;
    if (size < AMPLE_DISK / 2 && room->file->io->now(room->file->io) < room->disk_is_ample_until)
        return 0;
    if (disk_has(room, size))
        return 0;
    room_punch(room);
    return disk_has(room, size) ? 0 : file_error(room->file->path, "grow", -ENOSPC, err);
}

struct room_report room_report(struct room *room)
{
    pthread_mutex_lock(&room->lock);
    struct room_report report = {space_report(room->space), room->full,
                                 room->readers == READERS_UNKNOWN};
    pthread_mutex_unlock(&room->lock);
    return report;
}

struct room_report room_reclaim(struct room *room)
{
    pthread_mutex_lock(&room->lock);
    reclaim(room);
    pthread_mutex_unlock(&room->lock);
    return room_report(room);
}

bool room_lies_below(struct room *room, uint64_t size, uint64_t address)
{
    pthread_mutex_lock(&room->lock);
    bool lies_below = space_first_fit(space_free_blocks(room->space), size).start < address;
    pthread_mutex_unlock(&room->lock);
    return lies_below;
}

void room_punch(struct room *room)
{
    struct io *io = room->file->io;
    pthread_mutex_lock(&room->lock);
    uint64_t length = length_now(room->length);
    vec_foreach (run, space_free_blocks(room->space))
        if (run->start < length)
            (void)io->punch(io, room->file->fd, run->start,
                            MIN(run->stop, block_ceil(length)) - run->start);
    room->changes++;
    ranges_add_all(&room->unreserved, space_free_blocks(room->space));
    pthread_mutex_unlock(&room->lock);
}

static int cut(struct room *room, struct error *err)
{
    pthread_mutex_lock(&room->lock);
    const struct ranges *free_blocks = space_free_blocks(room->space);
    uint64_t end = MAX(free_blocks->items[free_blocks->count - 1].start, room->live.end);
    int result = 0;
    if (end < length_now(room->length)) {
        result = length_cut(room->length, end, err);
        room->changes++;
    }
    /* The cut has given back the disk beyond it, and another thread may take space there at once.
     */
    ranges_add(&room->unreserved, (struct range){block_ceil(end), UINT64_MAX});
    pthread_mutex_unlock(&room->lock);
    return result;
}

static uint64_t disk_in_use(const struct file *file)
{
    struct io_stat found = {0};
    (void)file->io->stat(file->io, file->fd, &found);
    return found.allocated;
}

void room_vouch_for_no_readers(struct room *room)
{
    pthread_mutex_lock(&room->lock);
    room->no_readers_vouched = true;
    pthread_mutex_unlock(&room->lock);
}

int room_trim(struct room *room, uint64_t *freed, struct error *err)
{
    room_give_up_spare(room);
    pthread_mutex_lock(&room->lock);
    reclaim(room);
    room->no_readers_vouched = false;
    pthread_mutex_unlock(&room->lock);
    uint64_t before = disk_in_use(room->file);
    if (cut(room, err) != 0)
        return -1;
    room_punch(room);
    uint64_t after = disk_in_use(room->file);
    *freed = before - MIN(before, after);
    return 0;
}

struct ranges room_free_to_record(struct room *room)
{
    struct ranges found = {0};
    pthread_mutex_lock(&room->lock);
    struct range file = {0, block_floor(length_now(room->length))};
    vec_foreach (run, space_free_blocks(room->space))
        if (room->readers == READERS_UNKNOWN && found.count < MOST_RECORDED_RUNS)
            ranges_add(&found, range_overlap(*run, file));
    pthread_mutex_unlock(&room->lock);
    return found;
}

uint64_t room_length(struct room *room)
{
    pthread_mutex_lock(&room->lock);
    uint64_t length = length_now(room->length);
    pthread_mutex_unlock(&room->lock);
    return length;
}

uint64_t room_changes(struct room *room)
{
    return room->changes;
}

void room_await_length(struct room *room, uint64_t end)
{
    pthread_mutex_lock(&room->lock);
    double seconds = length_seconds_to_wait(room->length, end);
    pthread_mutex_unlock(&room->lock);
    if (seconds > 0)
        room->file->io->sleep(room->file->io, seconds);
}

void room_audit(struct room *room, const struct catalog *catalog)
{
    struct ranges named = catalog_used_space(catalog);
    ranges_add_all(&named, foreign_kept(room->foreign));
    assert(!ranges_touch(&named, room->live.blocks) && !ranges_touch(&named, room->spare));
    ranges_add(&named, room->live.blocks);
    ranges_add(&named, room->spare);
    space_audit(room->space, &named);
    vec_free(&named);
}
