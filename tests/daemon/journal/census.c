#include "tests/daemon/journal/census.h"

#include "daemon/journal/codec.h"

#include <inttypes.h>
#include <stdio.h>

static uint64_t counts[SIGHT_COUNT];
static const struct ranges *written_blocks;
static uint64_t old_end;

void census_add(enum sight sight)
{
    counts[sight]++;
}

void census_add_if(bool seen, enum sight sight)
{
    counts[sight] += seen;
}

uint64_t census_count(enum sight sight)
{
    return counts[sight];
}

void census_report(void)
{
    static const char *const texts[] = {
#define X(sight, text) text,
        CENSUS_TABLE(X)
#undef X
    };
    for (enum sight sight = 0; sight < SIGHT_COUNT; sight++)
        printf("%9" PRIu64 " %s\n", counts[sight], texts[sight]);
}

void census_watch_entries(const struct ranges *written, uint64_t old_length)
{
    written_blocks = written;
    old_end = divide_up(old_length, BLOCK);
}

static bool was_bridged(const struct placement *placement)
{
    vec_foreach (range, &placement->blocks)
        if (!ranges_cover(written_blocks, *range))
            return true;
    return false;
}

static void count_entry(const struct delta *delta, const struct windows *windows)
{
    uint64_t end = divide_up(delta->length, BLOCK);
    census_add_if(pages_count(&delta->pages, (struct range){old_end, UINT64_MAX}) > 0,
                  SAW_LOGGED_APPEND);
    census_add_if(delta->appended.blocks.count > 0, SAW_PLACED_APPEND);
    census_add_if(delta->spilled.blocks.count > 0, SAW_SPILL);
    census_add_if(windows->count > 1, SAW_SEVERAL_WINDOWS);
    census_add_if(was_bridged(&delta->appended), SAW_BRIDGED_APPEND);
    census_add_if(was_bridged(&delta->spilled), SAW_BRIDGED_SPILL);
    census_add_if(delta->cut < old_end, SAW_CUT);
    census_add_if(delta->cut < MIN(old_end, end), SAW_REGROWTH);
    census_add_if(end > old_end && !ranges_contain(written_blocks, end - 1), SAW_HOLE);
}

/* The linker's --wrap gives these their names. */
__typeof__(codec_encode_entry) __real_codec_encode_entry, __wrap_codec_encode_entry;

char *__wrap_codec_encode_entry(const struct sidecar_header *header, struct entry_head *head,
                                const struct delta *delta, const struct windows *windows)
{
    if (written_blocks != NULL)
        count_entry(delta, windows);
    return __real_codec_encode_entry(header, head, delta, windows);
}
