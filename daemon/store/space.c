#include "daemon/store/space.h"

#include <assert.h>

struct release {
    uint64_t commit;
    struct range blocks;
};

struct space {
    uint64_t floor; /* the superblock's block lies below it */
    uint64_t shown;
    struct ranges free, dead;
    VEC(struct release) dying; /* by rising commit */
    VEC(uint64_t) pins;
    struct space_report report;
};

struct space *space_new(uint64_t floor, uint64_t top, uint64_t shown)
{
    assert(floor > 0 && floor <= top && top % BLOCK == 0);
    struct space *space = memory_zeroed(sizeof *space);
    *space = (struct space){.floor = floor, .shown = shown, .report.used = top};
    ranges_add(&space->free, (struct range){top, UINT64_MAX});
    return space;
}

void space_free(struct space *space)
{
    vec_free(&space->free);
    vec_free(&space->dead);
    vec_free(&space->dying);
    vec_free(&space->pins);
    free(space);
}

const struct ranges *space_free_blocks(const struct space *space)
{
    return &space->free;
}

struct range space_first_fit(const struct ranges *set, uint64_t size)
{
    vec_foreach (run, set)
        if (range_size(*run) >= size)
            return *run;
    return (struct range){0, 0};
}

void space_take(struct space *space, struct range blocks)
{
    assert(ranges_cover(&space->free, blocks) && "I1: only free blocks are written");
    ranges_remove(&space->free, blocks);
    space->report.used += range_size(blocks);
}

void space_return(struct space *space, struct range blocks)
{
    assert(!ranges_touch(&space->free, blocks));
    ranges_add(&space->free, blocks);
    space->report.used -= range_size(blocks);
}

void space_release(struct space *space, uint64_t commit, struct range blocks)
{
    blocks = range_overlap(blocks, (struct range){space->floor, UINT64_MAX});
    if (range_size(blocks) == 0)
        return;
    vec_push(&space->dying, (struct release){commit, blocks});
    space->report.dying += range_size(blocks);
    space->report.used -= range_size(blocks);
}

void space_published(struct space *space, uint64_t commit, struct range old_header)
{
    assert(commit >= space->shown && "I3: the file never goes back");
    space->shown = commit;
    ranges_add(&space->dead, old_header);
    space->report.used -= range_size(old_header);
    space->report.dead += range_size(old_header);
    space->report.dead_headers += range_size(old_header);
}

void space_pin(struct space *space, uint64_t commit)
{
    assert(commit >= space->shown && "what an older commit named may be gone");
    vec_push(&space->pins, commit);
}

void space_unpin(struct space *space, uint64_t commit)
{
    size_t at = 0;
    while (at < space->pins.count && space->pins.items[at] != commit)
        at++;
    assert(at < space->pins.count);
    vec_erase(&space->pins, at, 1);
}

bool space_age(struct space *space)
{
    uint64_t horizon = space->shown;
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
    return space->dead.count > 0;
}

void space_reuse_dead(struct space *space)
{
    ranges_add_all(&space->free, &space->dead);
    space->dead.count = 0;
    space->report.dead = space->report.dead_headers = 0;
}

struct space_report space_report(const struct space *space)
{
    return space->report;
}

static void add_apart(struct ranges *set, struct range blocks)
{
    assert(!ranges_touch(set, blocks) && "I1: a block has two states");
    ranges_add(set, blocks);
}

void space_audit(const struct space *space, const struct ranges *named)
{
    struct ranges unused = ranges_copy(&space->free);
    vec_foreach (blocks, &space->dead)
        add_apart(&unused, *blocks);
    vec_foreach (release, &space->dying)
        add_apart(&unused, release->blocks);
    assert(space->report.dead == ranges_size(&space->dead));
    assert(space->report.used == UINT64_MAX - ranges_size(&unused));
    assert(!ranges_touch(&unused, (struct range){0, space->floor}));
    vec_foreach (blocks, named)
        assert(!ranges_touch(&unused, *blocks) && "I1: a block in use may be written");
    vec_free(&unused);
}
