#include "tests/sim/plan.h"

#include "base/memory.h"
#include "tests/sim/dice.h"

enum {
    FEW_CHUNKS = 8,
    LIGHT_LAYOUTS = 4, /* the first ones, whose chunks are a few KiB at most */
};

static const struct kind layouts[] = {
    {.rows = 1, .width = 3, .shared = true}, /* many to a sector */
    /* Three columns, of which the last overhangs. */
    {.rows = 4, .width = 70, .tile_rows = 2, .tile_width = 30},
    {.rows = 3, .width = 700, .tile_rows = 4, .tile_width = 300, .shared = true},
    {.rows = 0, .width = 500, .tile_rows = 4, .tile_width = 200, .shared = true},

    {.rows = 1, .width = 5500, .shared = true}, /* a few to a tile */
    {.rows = 1, .width = 16500},
    {.rows = 3, .width = 1900, .shared = true},
    {.rows = 3, .width = 5500},
    {.rows = 0, .width = 2100, .shared = true}, /* crossing from tile to tile */
};

/* One chunk writes to more tiles than the cache holds, so tiles are evicted before the flush. */
static const struct kind many_columns = {
    .rows = 1, .width = 8 * (CACHED_BLOCKS + 4), .tile_rows = 4, .tile_width = 8, .shared = true};

static const char *const codecs[] = {NULL, "gzip", "zstd"};
_Static_assert(COUNT_OF(layouts) * COUNT_OF(codecs) == KINDS, "KINDS counts the pairs");

static struct kind kind_of(struct kind layout, uint64_t codec, const char *name)
{
    layout.compression = codecs[codec % COUNT_OF(codecs)];
    layout.name = name;
    return layout;
}

/* Consecutive seeds take the first dataset through every kind, and then make a few large stores:
 * some with many chunks and one with many columns. The next round swaps fixed and growing. */
struct plan plan_of(uint64_t seed)
{
    uint64_t dice = seed;
    uint64_t place = seed % ROUND;
    struct plan plan = {.grows = seed % 2 == 1, .large = place >= KINDS, .chunks = FEW_CHUNKS};
    _Static_assert(ROUND % 2 == 1, "or a kind would always grow, or never");
    size_t choices = plan.large ? LIGHT_LAYOUTS : COUNT_OF(layouts);
    struct kind first = layouts[place % COUNT_OF(layouts)];
    uint64_t codec = place / COUNT_OF(layouts);
    if (plan.large) {
        codec = dice_roll(&dice);
        first = place == KINDS ? many_columns : layouts[dice_below(&dice, choices)];
        plan.chunks = place == KINDS ? FEW_CHUNKS : MOST_CHUNKS;
    }
    struct kind late = layouts[dice_below(&dice, choices)];
    plan.kinds[0] = kind_of(first, codec, "first");
    plan.kinds[1] = kind_of(layouts[0], 0, "index");
    plan.kinds[2] = kind_of(late, dice_roll(&dice), "group/late");
    return plan;
}

unsigned plan_rows(const struct plan *plan, unsigned dataset, unsigned chunk, uint32_t seed)
{
    unsigned rows = plan->kinds[dataset].rows;
    if (rows == 0)
        return seed % 6;
    /* A resize takes one length, which is that of the first dataset. */
    bool ends_short = rows > 1 && rows == plan->kinds[0].rows && !plan->grows;
    return ends_short && chunk == plan->chunks - 1 ? rows - 1 : rows;
}

unsigned plan_length(const struct plan *plan, unsigned dataset, unsigned total)
{
    return (total - 1) * plan->kinds[dataset].rows + plan_rows(plan, dataset, total - 1, 0);
}

unsigned plan_columns(const struct plan *plan, unsigned dataset)
{
    const struct kind *kind = &plan->kinds[dataset];
    return kind->tile_width > 0 ? (unsigned)divide_up(kind->width, kind->tile_width) : 1;
}

const char *plan_owner_path(const struct plan *plan, unsigned owner)
{
    return owner == 0 ? "" : plan->kinds[0].name;
}
