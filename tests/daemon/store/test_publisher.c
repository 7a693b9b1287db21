/* I3: the publisher's states, one step at a time, on the simulated disk. */
#include "tests/sim/subject.h"

#include <errno.h>
#include <math.h>
#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

static bool step(struct subject *subject, enum worker worker)
{
    return driver_step_worker(subject->disk, subject->store, worker);
}

static struct publisher_report report(struct subject *subject)
{
    worker_become(WORKER_COMMIT);
    struct publisher_report copy = *publisher_report(store_publisher(subject->store));
    worker_become(WORKER_NONE);
    return copy;
}

static double seconds_until_due(struct subject *subject, bool awaited)
{
    worker_become(WORKER_COMMIT);
    double due_at = publisher_due_at(store_publisher(subject->store), awaited);
    worker_become(WORKER_NONE);
    return due_at - subject->disk->clock;
}

/* Makes commit number `total`, with one step of the commit thread alone. */
static void commit(struct subject *subject, int total)
{
    struct request request = {.message = json_pack("{ss si}", "op", "open", "total", total)};
    struct link finished;
    list_init(&finished);
    api_submit(subject->store, &request);
    step(subject, WORKER_COMMIT);
    api_collect(subject->store, &finished);
    assert_ptr_equal(api_next(&finished), &request);
    assert_int_equal(request.error.code, ERROR_NONE);
    request_clear(&request);
}

static void build_and_switch(struct subject *subject)
{
    assert_true(step(subject, WORKER_BUILD));
    assert_true(step(subject, WORKER_COMMIT));
}

static bool durable_superblock_is(struct subject *subject, struct header header)
{
    char superblock[SUPERBLOCK_SIZE];
    content_read(&disk_find(subject->disk, DISK_STORE)->durable, superblock, sizeof superblock, 0);
    return memcmp(superblock, header.superblock, sizeof superblock) == 0;
}

static void fail_from_now(struct subject *subject, unsigned calls, int error)
{
    subject->disk->fault.calls = calls;
    subject->disk->fault.countdown = 1;
    subject->disk->fault.error = error;
    subject->disk->fault.lasting = true;
}

static void nothing_is_due_while_the_file_shows_every_commit(void **state)
{
    assert_true(isinf(seconds_until_due(*state, true)));
    assert_false(step(*state, WORKER_COMMIT));
}

static void the_superblock_moves_only_after_the_header_is_recorded(void **state)
{
    struct header first = report(*state).live;
    commit(*state, 1);
    assert_int_equal(report(*state).state, PUBLISHER_BUILDING);
    assert_true(step(*state, WORKER_BUILD));
    assert_int_equal(report(*state).live.commit, 0);
    assert_true(durable_superblock_is(*state, first));
    assert_true(step(*state, WORKER_COMMIT));
    assert_int_equal(report(*state).state, PUBLISHER_IDLE);
    assert_int_equal(report(*state).live.commit, 1);
    assert_true(durable_superblock_is(*state, report(*state).live));
    assert_false(durable_superblock_is(*state, first));
}

static void commits_go_on_during_a_build_and_share_the_next(void **state)
{
    for (int total = 1; total <= 3; total++)
        commit(*state, total);
    build_and_switch(*state);
    assert_int_equal(report(*state).live.commit, 1);
    build_and_switch(*state);
    assert_int_equal(report(*state).live.commit, 3);
    assert_int_equal(report(*state).publishes, 2);
}

static void slow_publishes_are_paced_unless_one_is_awaited(void **state)
{
    struct subject *subject = *state;
    commit(subject, 1);
    subject->disk->delay = 1;
    build_and_switch(subject);
    subject->disk->delay = 0;
    commit(subject, 2);
    assert_int_equal(report(subject).state, PUBLISHER_IDLE);
    assert_true(seconds_until_due(subject, false) > 15);
    assert_true(seconds_until_due(subject, true) <= 0);
    subject->disk->clock += seconds_until_due(subject, false);
    assert_true(step(subject, WORKER_COMMIT));
    assert_int_equal(report(subject).state, PUBLISHER_BUILDING);
}

static void a_setback_is_explained_and_tried_again(void **state)
{
    struct subject *subject = *state;
    struct error err = {0};
    commit(subject, 1);
    fail_from_now(subject, CALL_DIRECT_WRITE, ENOSPC);
    build_and_switch(subject);
    assert_int_equal(report(subject).state, PUBLISHER_IDLE);
    assert_int_equal(publisher_check(store_publisher(subject->store), &err), -1);
    assert_int_equal(err.code, ERROR_NO_SPACE);
    assert_null(store_failure(subject->store));
    assert_false(step(subject, WORKER_COMMIT));
    error_clear(&err);

    subject->disk->fault.calls = 0;
    subject->disk->clock += seconds_until_due(subject, false);
    assert_true(step(subject, WORKER_COMMIT));
    build_and_switch(subject);
    assert_int_equal(report(subject).live.commit, 1);
    assert_int_equal(publisher_check(store_publisher(subject->store), &err), 0);
}

static void i6_a_header_whose_sync_fails_never_goes_live(void **state)
{
    struct subject *subject = *state;
    struct header first = report(subject).live;
    commit(subject, 1);
    fail_from_now(subject, CALL_SYNC, EIO);
    build_and_switch(subject);
    assert_non_null(store_failure(subject->store));
    assert_int_equal(report(subject).state, PUBLISHER_IDLE);
    char superblock[SUPERBLOCK_SIZE];
    content_read(&disk_find(subject->disk, DISK_STORE)->seen, superblock, sizeof superblock, 0);
    assert_memory_equal(superblock, first.superblock, sizeof superblock);
    assert_true(isinf(seconds_until_due(subject, true)));
}

#define STORE_TEST(test) cmocka_unit_test_setup_teardown(test, open_store, abandon_store)

int main(void)
{
    const struct CMUnitTest tests[] = {
        STORE_TEST(nothing_is_due_while_the_file_shows_every_commit),
        STORE_TEST(the_superblock_moves_only_after_the_header_is_recorded),
        STORE_TEST(commits_go_on_during_a_build_and_share_the_next),
        STORE_TEST(slow_publishes_are_paced_unless_one_is_awaited),
        STORE_TEST(a_setback_is_explained_and_tried_again),
        STORE_TEST(i6_a_header_whose_sync_fails_never_goes_live),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
