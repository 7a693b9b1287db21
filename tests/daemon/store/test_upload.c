/* The way of own tiles through the pool's buffers, on the simulated disk. */
#include "tests/sim/dice.h"
#include "tests/sim/subject.h"

#include <limits.h>
#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

#define DATASET 1

/* Each row is a tile. */
static void define(struct subject *subject, int rows, int row_size)
{
    json_t *reply =
        driver_ask(subject->disk, subject->store,
                   json_pack("{ss s[{ss ss s[ni] si}]}", "op", "define", "datasets", "name", "x",
                             "type", "|u1", "shape", row_size, "rows", rows));
    assert_non_null(reply);
    json_decref(reply);
}

static struct upload *send_tiles(struct subject *subject, int count, size_t size, size_t stride)
{
    struct upload *upload = upload_new(subject->store);
    unsigned char *bytes = memory_resize(NULL, size);
    uint64_t dice = stride;
    for (int tile = 0; tile < count; tile++) {
        for (size_t i = 0; i < size; i++)
            bytes[i] = (unsigned char)dice_below(&dice, 256);
        driver_send(subject->disk, subject->store, upload, (struct piece){DATASET, PIECE_TILE, 0},
                    bytes, size, stride);
    }
    free(bytes);
    return upload;
}

static void commit_and_verify(struct subject *subject, struct upload *upload, int chunk, int rows)
{
    struct commit_part part = {DATASET, (uint64_t)rows};
    struct request request = {.commit = {.chunk = (uint64_t)chunk,
                                         .part_count = 1,
                                         .parts = memory_copy(&part, sizeof part)},
                              .upload = upload};
    driver_call(subject->disk, subject->store, &request);
    assert_int_equal(request.error.code, ERROR_NONE);
    request_clear(&request);

    json_t *reply = driver_ask(subject->disk, subject->store,
                               json_pack("{ss si si si}", "op", "verify", "dataset", DATASET,
                                         "chunk", 0, "count", chunk + 1));
    assert_true(json_integer_value(json_object_get(reply, "bytes")) > 0);
    assert_int_equal(json_array_size(json_object_get(reply, "bad")), 0);
    json_decref(reply);
}

static void small_tiles_share_their_writes(void **state)
{
    struct subject *subject = *state;
    define(subject, 128, 48000);
    subject->disk->fault.calls = CALL_DIRECT_WRITE;
    subject->disk->fault.countdown = UINT_MAX; /* it only counts */
    commit_and_verify(subject, send_tiles(subject, 128, 48000, SIZE_MAX), 0, 128);
    assert_in_range(UINT_MAX - subject->disk->fault.countdown, 6, 32);
    commit_and_verify(subject, send_tiles(subject, 128, 48000, 5000), 1, 128);
}

static void a_large_tile_arrives_whole_wherever_its_buffer_is_yielded(void **state)
{
    static const size_t strides[] = {SIZE_MAX, 1000, BLOCK - 64, BLOCK, 300000};
    define(*state, 2, MIB - 1);
    for (size_t i = 0; i < COUNT_OF(strides); i++)
        commit_and_verify(*state, send_tiles(*state, 2, MIB - 1, strides[i]), (int)i, 2);
}

static void a_large_tile_begins_within_a_block_and_gives_all_its_blocks_back(void **state)
{
    struct subject *subject = *state;
    define(subject, 2, MIB);
    uint64_t addresses[2];
    for (size_t i = 0; i < COUNT_OF(addresses); i++) {
        while (driver_step(subject->disk, subject->store))
            continue;
        struct upload *upload = send_tiles(subject, 2, MIB, SIZE_MAX);
        addresses[i] = upload_piece(upload, 1)->address;
        upload_discard(upload);
    }
    assert_int_equal(addresses[0] % BLOCK, 64);
    assert_int_equal(addresses[0], addresses[1]);
}

#define STORE_TEST(test) cmocka_unit_test_setup_teardown(test, open_store, abandon_store)

int main(void)
{
    const struct CMUnitTest tests[] = {
        STORE_TEST(small_tiles_share_their_writes),
        STORE_TEST(a_large_tile_arrives_whole_wherever_its_buffer_is_yielded),
        STORE_TEST(a_large_tile_begins_within_a_block_and_gives_all_its_blocks_back),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
