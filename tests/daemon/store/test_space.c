/* I1: the allocator hands a block out again only when nobody can be looking at it. */
#include "daemon/store/space.h"
#include "tests/sim/dice.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

static struct range blocks(uint64_t first, uint64_t count)
{
    return (struct range){first * BLOCK, (first + count) * BLOCK};
}

static struct range take(struct space *space, uint64_t count)
{
    uint64_t start = space_first_fit(space_free_blocks(space), count * BLOCK).start;
    struct range taken = blocks(start / BLOCK, count);
    space_take(space, taken);
    return taken;
}

/* As when no other process has the file open. */
static bool becomes_free(struct space *space, struct range wanted)
{
    if (space_age(space))
        space_reuse_dead(space);
    return ranges_touch(space_free_blocks(space), wanted);
}

static void the_lowest_gap_that_fits_is_taken(void **state)
{
    (void)state;
    struct space *space = space_new(BLOCK, BLOCK, 0);
    assert_int_equal(take(space, 10).start, BLOCK);
    space_return(space, blocks(2, 1));
    space_return(space, blocks(5, 3));
    assert_int_equal(take(space, 2).start, 5 * BLOCK);
    assert_int_equal(take(space, 2).start, 11 * BLOCK);
    assert_int_equal(take(space, 1).start, 2 * BLOCK);
    assert_int_equal(space_report(space).used, 12 * BLOCK);
    space_free(space);
}

static void released_blocks_wait_for_a_header_that_no_longer_names_them(void **state)
{
    (void)state;
    struct space *space = space_new(BLOCK, BLOCK, 0);
    struct range tile = take(space, 4);
    space_release(space, 7, tile);
    space_published(space, 6, blocks(0, 0));
    assert_false(becomes_free(space, tile));
    assert_int_equal(space_report(space).dying, range_size(tile));
    space_published(space, 7, blocks(0, 0));
    assert_true(space_age(space));
    assert_false(ranges_touch(space_free_blocks(space), tile)); /* a reader may be left */
    assert_int_equal(space_report(space).dead, range_size(tile));
    assert_true(becomes_free(space, tile));
    space_free(space);
}

static void a_pin_keeps_what_its_commit_named_and_nothing_older(void **state)
{
    (void)state;
    struct space *space = space_new(BLOCK, BLOCK, 0);
    struct range older = take(space, 1);
    struct range newer = take(space, 1);
    space_release(space, 3, older);
    space_pin(space, 3);
    space_pin(space, 3);
    space_release(space, 4, newer);
    space_published(space, 4, blocks(0, 0));
    assert_true(becomes_free(space, older));
    space_unpin(space, 3);
    assert_false(becomes_free(space, newer));
    space_unpin(space, 3);
    assert_true(becomes_free(space, newer));
    space_free(space);
}

static void an_old_header_is_dead_at_once(void **state)
{
    (void)state;
    struct space *space = space_new(BLOCK, BLOCK, 0);
    struct range header = take(space, 2);
    space_published(space, 0, header);
    assert_int_equal(space_report(space).dead_headers, range_size(header));
    assert_true(becomes_free(space, header));
    assert_int_equal(space_report(space).dead_headers, 0);
    space_free(space);
}

static void no_block_below_the_floor_is_reused(void **state)
{
    (void)state;
    struct space *space = space_new(8 * BLOCK, 10 * BLOCK, 0);
    space_release(space, 1, blocks(6, 4));
    space_published(space, 1, blocks(0, 0));
    assert_true(becomes_free(space, blocks(8, 2)));
    assert_false(becomes_free(space, blocks(0, 8)));
    space_free(space);
}

/* The model has, for each block, the first commit that no longer names it. */
static void no_block_is_handed_out_while_the_header_names_it(void **state)
{
    (void)state;
    enum {
        STEPS = 4000,
        LARGEST = 5
    };
    static uint64_t named_until[STEPS * LARGEST + 1];
    uint64_t dice = 1;
    uint64_t commit = 0;
    uint64_t shown = 0;
    VEC(struct range) tiles = {0};
    struct ranges named = {0};
    struct space *space = space_new(BLOCK, BLOCK, 0);
    for (int step = 0; step < STEPS; step++) {
        unsigned choice = dice_below(&dice, 10);
        if (choice < 4 || tiles.count == 0) {
            struct range tile = take(space, 1 + dice_below(&dice, LARGEST));
            for (uint64_t at = tile.start / BLOCK; at < tile.stop / BLOCK; at++) {
                assert_true(named_until[at] <= shown);
                named_until[at] = UINT64_MAX;
            }
            vec_push(&tiles, tile);
            ranges_add(&named, tile);
        } else if (choice < 8) {
            size_t victim = dice_below(&dice, tiles.count);
            struct range tile = tiles.items[victim];
            vec_erase(&tiles, victim, 1);
            ranges_remove(&named, tile);
            space_release(space, ++commit, tile);
            for (uint64_t at = tile.start / BLOCK; at < tile.stop / BLOCK; at++)
                named_until[at] = commit;
        } else {
            shown += dice_below(&dice, commit - shown + 1);
            space_published(space, shown, blocks(0, 0));
            becomes_free(space, blocks(0, 0));
        }
        space_audit(space, &named);
    }
    const struct ranges *free_blocks = space_free_blocks(space);
    assert_true(free_blocks->items[free_blocks->count - 1].start < STEPS / 4 * BLOCK); /* reuse */
    vec_free(&tiles);
    vec_free(&named);
    space_free(space);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_lowest_gap_that_fits_is_taken),
        cmocka_unit_test(released_blocks_wait_for_a_header_that_no_longer_names_them),
        cmocka_unit_test(a_pin_keeps_what_its_commit_named_and_nothing_older),
        cmocka_unit_test(an_old_header_is_dead_at_once),
        cmocka_unit_test(no_block_below_the_floor_is_reused),
        cmocka_unit_test(no_block_is_handed_out_while_the_header_names_it),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
