/* I2: when a group may carry its bytes, and how a start learns that the file has them. */
#include "daemon/store/carrier.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

static bool carries(struct carrier *carrier, uint64_t place_size, uint64_t room_changes)
{
    struct buffer text = {0};
    carrier_offer(carrier, (struct range){BLOCK, BLOCK + place_size}, "x", 1);
    bool encoded = carrier_encode(carrier, room_changes, &text);
    assert_int_equal(encoded, text.count > 0);
    if (encoded)
        carrier_note_carried(carrier);
    vec_free(&text);
    return encoded;
}

static bool says_synced(struct carrier *carrier, uint64_t room_changes)
{
    struct buffer text = {0};
    carrier_note_synced(carrier, room_changes, &text);
    bool says = text.count > 0;
    vec_free(&text);
    return says;
}

static void nothing_is_carried_into_room_that_no_sync_has_covered(void **state)
{
    (void)state;
    struct carrier *carrier = carrier_new(0);
    assert_false(carries(carrier, 1, 1));
    assert_false(says_synced(carrier, 1));
    assert_true(carries(carrier, 1, 1));
    assert_false(carries(carrier, 1, 2));
    assert_true(says_synced(carrier, 2));
    carrier_free(carrier);
}

static void what_a_start_has_to_hold_is_bounded(void **state)
{
    (void)state;
    struct carrier *carrier = carrier_new(1);
    assert_true(says_synced(carrier, 0));
    size_t small = 0;
    while (small < 100000 && carries(carrier, 1, 0))
        small++;
    assert_in_range(small, 1000, 10000);
    assert_true(says_synced(carrier, 0));
    size_t large = 0;
    while (large < 1000 && carries(carrier, MIB, 0))
        large++;
    assert_in_range(large, 4, 64);
    carrier_free(carrier);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(nothing_is_carried_into_room_that_no_sync_has_covered),
        cmocka_unit_test(what_a_start_has_to_hold_is_bounded),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
