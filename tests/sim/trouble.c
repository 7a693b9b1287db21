#include "tests/sim/trouble.h"

#include "tests/sim/dice.h"
#include "tests/sim/trace.h"

#include <errno.h>

#define VERY_SLOW_SECONDS 5.0

static void fail_calls(struct disk *disk, unsigned calls, int error, unsigned within,
                       uint64_t *dice)
{
    disk->fault.calls = calls;
    disk->fault.error = error;
    disk->fault.countdown = 1 + dice_below(dice, within);
    disk->fault.lasting = dice_one_in(dice, 2);
    log_line("trouble: %s in call %u of the kinds %#x%s", strerror(error), disk->fault.countdown,
             calls, disk->fault.lasting ? ", and from then on" : "");
}

void trouble_fail_changes(struct disk *disk, uint64_t *dice)
{
    static const unsigned choices[] = {CALL_WRITE, CALL_SYNC, CALL_SYNC, CALL_ANY};
    unsigned calls = choices[dice_below(dice, COUNT_OF(choices))];
    fail_calls(disk, calls, EIO, calls == CALL_ANY ? 40 : 12, dice);
}

void trouble_fail_reads(struct disk *disk, uint64_t *dice)
{
    fail_calls(disk, CALL_READ, EIO, 12, dice);
}

void trouble_fail_writes_for_space(struct disk *disk, uint64_t *dice)
{
    fail_calls(disk, dice_one_in(dice, 3) ? CALL_WRITE : CALL_DIRECT_WRITE, ENOSPC, 8, dice);
}

void trouble_fill(struct disk *disk, uint64_t *dice)
{
    unsigned room = dice_one_in(dice, 2) ? 0 : dice_below(dice, 60);
    log_line("trouble: a full disk, but for %u blocks", room);
    disk->capacity = disk_used_blocks(disk) + room;
}

void trouble_slow_down(struct disk *disk, uint64_t *dice)
{
    static const double delays[] = {0.02, 0.4, VERY_SLOW_SECONDS, 61};
    disk->delay = delays[dice_below(dice, COUNT_OF(delays))];
    log_line("trouble: each call takes %g s", disk->delay);
}

bool trouble_is_very_slow(const struct disk *disk)
{
    return disk->delay >= VERY_SLOW_SECONDS;
}

void trouble_end(struct disk *disk)
{
    disk->fault.calls = 0;
    disk->short_calls = false;
    disk->capacity = DISK_CAPACITY;
    disk->delay = 0;
}
