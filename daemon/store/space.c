#include "daemon/store/space.h"

#include "base/text.h"

#include <assert.h>
#include <errno.h>
#include <pthread.h>

/* Far longer than a reader needs between two system calls. */
#define SETTLE_SECONDS 0.25

struct release {
    uint64_t commit;
    struct range blocks;
};

struct space {
    pthread_mutex_t lock;
    struct file *file;
    uint64_t floor;           /* the superblock's block and foreign bytes lie below it */
    struct ranges free;       /* the last range has no end */
    struct ranges unreserved; /* has no disk set aside, as far as we know */
    struct ranges dead;
    VEC(struct release) dying; /* by rising commit */
    VEC(uint64_t) pins;
    uint64_t live_commit, live_end;
    uint64_t length, settled_length;
    double grown_at;
    struct space_report report;
};

static uint64_t floor_of(const struct catalog *catalog)
{
    return MAX(BLOCK, block_ceil(catalog->foreign_end));
}

static bool nobody_reads(struct space *space)
{
    int result = space->file->io->probe(space->file->io, space->file->fd);
    space->report.blind = result < 0;
    return result == 0;
}

static void add_dying(struct space *space, uint64_t commit, struct range blocks)
{
    blocks = range_overlap(blocks, (struct range){space->floor, UINT64_MAX});
    if (range_size(blocks) == 0)
        return;
    vec_push(&space->dying, (struct release){commit, blocks});
    space->report.dying += range_size(blocks);
    space->report.used -= range_size(blocks);
}

struct space *space_new(struct file *file, const struct catalog *catalog, const struct header *live)
{
    struct space *space = memory_zeroed(sizeof *space);
    pthread_mutex_init(&space->lock, NULL);
    space->file = file;
    space->floor = floor_of(catalog);
    space->length = space->settled_length = file->opened.size;
    struct ranges used = catalog_used_space(catalog);
    uint64_t top = MAX(space->floor, ranges_end(&used));
    if (live != NULL) {
        ranges_add(&used, live->blocks);
        space->live_commit = live->commit;
        space->live_end = live->end;
        top = MAX(top, block_ceil(live->end));
    }
    if (live == NULL || !nobody_reads(space))
        top = MAX(top, block_ceil(space->length));
    space->report.used = top;
    ranges_add(&space->free, (struct range){top, UINT64_MAX});

    /* Which gap an old tile left is not recorded, only when the last one was released. */
    space->unreserved = ranges_gaps(&used, (struct range){space->floor, top});
    vec_foreach (gap, &space->unreserved)
        add_dying(space, live != NULL ? catalog->last_release : catalog->commit, *gap);
    ranges_add_all(&space->unreserved, &space->free);
    vec_free(&used);
    return space;
}

void space_free(struct space *space)
{
    if (space == NULL)
        return;
    pthread_mutex_destroy(&space->lock);
    vec_free(&space->free);
    vec_free(&space->unreserved);
    vec_free(&space->dead);
    vec_free(&space->dying);
    vec_free(&space->pins);
    free(space);
}

static void reclaim(struct space *space)
{
    uint64_t horizon = space->live_commit;
    vec_foreach (pin, &space->pins)
        horizon = MIN(horizon, *pin);
    size_t died = 0;
    for (; died < space->dying.count && space->dying.items[died].commit <= horizon; died++) {
        struct range blocks = space->dying.items[died].blocks;
        ranges_add(&space->dead, blocks);
        space->report.dying -= range_size(blocks);
        space->report.dead += range_size(blocks);
    }
    if (died > 0)
        vec_erase(&space->dying, 0, died);
    if (space->dead.count > 0 && nobody_reads(space)) {
        ranges_add_all(&space->free, &space->dead);
        space->dead.count = 0;
        space->report.dead = space->report.dead_headers = 0;
    }
}

/* The lowest run of at least `size` bytes, or an empty one. */
static struct range first_fit(const struct ranges *set, uint64_t size)
{
    vec_foreach (run, set)
        if (range_size(*run) >= size)
            return *run;
    return (struct range){0, 0};
}

static void note_settled(struct space *space)
{
    if (space->file->io->now(space->file->io) - space->grown_at >= SETTLE_SECONDS)
        space->settled_length = space->length;
}

/* The length runs sparsely ahead of use: writes within it are faster, and it has settled by the
 * time that a header needs it. */
static int lengthen(struct space *space, uint64_t end)
{
    struct io *io = space->file->io;
    uint64_t lead = block_ceil(MIN(MAX(space->report.used / 4, 8 * MIB), 16 * GIB));
    if (end + lead / 2 <= space->length)
        return 0;
    struct io_stat now;
    int result = io->stat(io, space->file->fd, &now);
    /* A file that someone has cut must stay short, or its holes would pass for data. */
    if (result != 0 || now.size < space->length)
        return result != 0 ? result : -ESTALE;
    uint64_t length = end + lead;
    result = io->set_length(io, space->file->fd, length);
    if (result != 0 && end <= space->length)
        return 0;
    if (result != 0) {
        length = end;
        result = io->set_length(io, space->file->fd, length);
    }
    if (result == 0) {
        note_settled(space);
        space->length = length;
        space->grown_at = io->now(io);
    }
    return result;
}

static int reserve(struct space *space, struct range blocks)
{
    struct io *io = space->file->io;
    struct ranges wanted = {&blocks, 1, 1};
    struct ranges lacking = ranges_intersect(&space->unreserved, &wanted);
    int result = lengthen(space, blocks.stop);
    for (size_t i = 0; result == 0 && i < lacking.count; i++) {
        struct range run = lacking.items[i];
        result = io->reserve(io, space->file->fd, run.start, range_size(run));
        if (result == -EOPNOTSUPP) /* see room.c */
            result = 0;
        if (result == 0)
            ranges_remove(&space->unreserved, run);
        else /* ext4 keeps what it got, and XFS cannot reserve it again */
            (void)io->punch(io, space->file->fd, run.start, range_size(run));
    }
    vec_free(&lacking);
    return result;
}

static int find_room(struct space *space, uint64_t size, uint64_t *address)
{
    struct range run = first_fit(&space->free, size);
    if (ranges_touch(&space->unreserved, (struct range){run.start, run.start + size})) {
        reclaim(space);
        run = first_fit(&space->free, size);
    }
    *address = run.start;
    if (!ranges_touch(&space->unreserved, (struct range){run.start, run.start + size}))
        return 0;
    /* Each call stalls the writes in flight, so ask for much at a time. */
    uint64_t slab = block_ceil(MAX(size, MIN(MAX(space->report.used / 4, MIB), 256 * MIB)));
    int result = reserve(space, (struct range){run.start, run.start + MIN(slab, range_size(run))});
    if (result == -ESTALE)
        return result;
    space->report.full = result != 0;
    if (result != 0)
        result = reserve(space, (struct range){run.start, run.start + size});
    if (result != 0) {
        struct ranges ready = ranges_copy(&space->free);
        ranges_remove_all(&ready, &space->unreserved);
        *address = first_fit(&ready, size).start;
        vec_free(&ready);
    }
    return *address != 0 ? 0 : result;
}

int space_take(struct space *space, uint64_t size, uint64_t *address, struct error *err)
{
    size = block_ceil(size);
    assert(size > 0);
    pthread_mutex_lock(&space->lock);
    int result = find_room(space, size, address);
    if (result == 0) {
        ranges_remove(&space->free, (struct range){*address, *address + size});
        space->report.used += size;
    }
    pthread_mutex_unlock(&space->lock);
    return result == 0 ? 0 : file_error(space->file->path, "grow", result, err);
}

void space_return(struct space *space, uint64_t address, uint64_t size)
{
    struct range blocks = {address, address + block_ceil(size)};
    pthread_mutex_lock(&space->lock);
    assert(!ranges_touch(&space->free, blocks));
    ranges_add(&space->free, blocks);
    space->report.used -= range_size(blocks);
    pthread_mutex_unlock(&space->lock);
}

void space_release(struct space *space, struct catalog *catalog)
{
    pthread_mutex_lock(&space->lock);
    vec_foreach (blocks, &catalog->released)
        add_dying(space, catalog->commit, *blocks);
    catalog->released.count = 0;
    struct range foreign = {floor_of(catalog), space->floor}; /* after an overwrite */
    space->floor = foreign.start;
    ranges_add(&space->unreserved, foreign);
    add_dying(space, catalog->commit, foreign);
    pthread_mutex_unlock(&space->lock);
}

void space_published(struct space *space, const struct header *live, struct range old)
{
    pthread_mutex_lock(&space->lock);
    space->live_commit = live->commit;
    space->live_end = live->end;
    ranges_add(&space->dead, old);
    space->report.used -= range_size(old);
    space->report.dead += range_size(old);
    space->report.dead_headers += range_size(old);
    reclaim(space);
    pthread_mutex_unlock(&space->lock);
}

void space_pin(struct space *space, uint64_t commit)
{
    pthread_mutex_lock(&space->lock);
    vec_push(&space->pins, commit);
    pthread_mutex_unlock(&space->lock);
}

void space_unpin(struct space *space, uint64_t commit)
{
    pthread_mutex_lock(&space->lock);
    size_t at = 0;
    while (space->pins.items[at] != commit)
        at++;
    vec_erase(&space->pins, at, 1);
    pthread_mutex_unlock(&space->lock);
}

struct space_report space_report(struct space *space)
{
    pthread_mutex_lock(&space->lock);
    struct space_report report = space->report;
    pthread_mutex_unlock(&space->lock);
    return report;
}

struct space_report space_reclaim(struct space *space)
{
    pthread_mutex_lock(&space->lock);
    reclaim(space);
    pthread_mutex_unlock(&space->lock);
    return space_report(space);
}

bool space_has_room_below(struct space *space, uint64_t size, uint64_t address)
{
    pthread_mutex_lock(&space->lock);
    bool has_room = first_fit(&space->free, size).start < address;
    pthread_mutex_unlock(&space->lock);
    return has_room;
}

void space_punch(struct space *space)
{
    struct io *io = space->file->io;
    pthread_mutex_lock(&space->lock);
    vec_foreach (run, &space->free)
        if (run->start < space->length)
            (void)io->punch(io, space->file->fd, run->start,
                            MIN(run->stop, block_ceil(space->length)) - run->start);
    ranges_add_all(&space->unreserved, &space->free);
    pthread_mutex_unlock(&space->lock);
}

int space_cut(struct space *space, struct error *err)
{
    pthread_mutex_lock(&space->lock);
    uint64_t length = MAX(space->free.items[space->free.count - 1].start, space->live_end);
    int result = length < space->length ? file_set_length(space->file, length, err) : 0;
    if (result == 0 && length < space->length) {
        ranges_add(&space->unreserved, (struct range){block_ceil(length), UINT64_MAX});
        space->length = length;
        space->settled_length = MIN(space->settled_length, length);
    }
    pthread_mutex_unlock(&space->lock);
    return result;
}

uint64_t space_length(struct space *space)
{
    pthread_mutex_lock(&space->lock);
    uint64_t length = space->length;
    pthread_mutex_unlock(&space->lock);
    return length;
}

void space_await_length(struct space *space, uint64_t end)
{
    struct io *io = space->file->io;
    pthread_mutex_lock(&space->lock);
    note_settled(space);
    if (end > space->settled_length && nobody_reads(space))
        space->settled_length = space->length;
    double wait = end > space->settled_length ? space->grown_at + SETTLE_SECONDS - io->now(io) : 0;
    pthread_mutex_unlock(&space->lock);
    if (wait > 0)
        io->sleep(io, wait);
}
