#include "daemon/format/zeros.h"

#include "daemon/format/checksum.h"

/* Small numbers start or end with zeros, so a run must cover this much data to mean anything. */
#define TELLING_OVERLAP 16
#define STEP (16 * KIB)

uint64_t zeros_leading_stop(struct draft *draft, struct range space)
{
    uint8_t bytes[STEP];
    for (uint64_t at = draft_next_data(draft, space.start); at < space.stop;
         at = draft_next_data(draft, at + STEP)) {
        uint64_t size = MIN(STEP, space.stop - at);
        if (draft_read_data(draft, at, bytes, size) != 0)
            return at;
        for (uint64_t i = 0; i < size; i++)
            if (bytes[i] != 0)
                return at + i;
    }
    return space.stop;
}

uint64_t zeros_trailing_start(struct draft *draft, struct range space, uint64_t limit)
{
    uint8_t bytes[STEP];
    uint64_t at = space.stop, spent = 0;
    for (uint64_t leap = STEP; at > space.start && spent <= limit;) {
        uint64_t from = at - MIN(leap, at - space.start);
        if (draft_next_data(draft, from) >= at) {
            at = from;
            leap *= 2;
        } else if (leap > STEP) {
            leap = STEP;
        } else {
            if (draft_read_data(draft, from, bytes, at - from) != 0)
                return at;
            for (spent += STEP; at > from; at--)
                if (bytes[at - from - 1] != 0)
                    return at;
        }
    }
    return at == space.start ? at : ADDRESS_NONE;
}

bool zeros_fill(struct draft *draft, struct range space)
{
    return zeros_leading_stop(draft, space) == space.stop;
}

uint64_t zeros_count_unlisted(struct draft *draft, const struct ranges *known, struct range space)
{
    struct ranges gaps = ranges_gaps(known, space);
    uint64_t count = 0;
    vec_foreach (gap, &gaps)
        if (!zeros_fill(draft, *gap))
            count += range_size(*gap);
    vec_free(&gaps);
    return count;
}

static uint64_t overlap_size(const struct ranges *set, struct range range)
{
    uint64_t size = 0;
    for (size_t i = ranges_seek(set, range.start); i < set->count; i++) {
        if (set->items[i].start >= range.stop)
            break;
        size += range_size(range_overlap(set->items[i], range));
    }
    return size;
}

bool zeros_reach_into(const struct ranges *wiped, struct range space)
{
    return overlap_size(wiped, space) >= MIN(range_size(space), TELLING_OVERLAP);
}

/* Zeros that replaced part of a structure, and reach beyond it, cover its start or its end. */
static struct range run_through(struct draft *draft, struct range damage)
{
    uint64_t size = MIN(range_size(damage), CHECKSUM_SIZE);
    struct range probe = {damage.start, damage.start + size};
    if (!zeros_fill(draft, probe))
        probe = (struct range){damage.stop - size, damage.stop};
    if (!zeros_fill(draft, probe))
        return (struct range){0};
    return (struct range){
        zeros_trailing_start(draft, (struct range){0, probe.start}, UINT64_MAX),
        zeros_leading_stop(draft, (struct range){probe.stop, draft_stored_end(draft)})};
}

struct wiped_space zeros_find_wiped(struct draft *draft, const struct ranges *data)
{
    struct wiped_space wiped = {0};
    size_t count;
    const struct range *damages = draft_damage(draft, &count);
    for (size_t i = 0; i < count; i++) {
        if (ranges_touch(&wiped.all, damages[i]))
            continue;
        struct range run = run_through(draft, damages[i]);
        ranges_add(&wiped.all, run);
        if (overlap_size(data, run) >= TELLING_OVERLAP)
            ranges_add(&wiped.over_data, run);
    }
    return wiped;
}
