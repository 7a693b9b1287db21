#include "daemon/adopt/child.h"

#include <setjmp.h>
#include <signal.h>
#include <unistd.h>

#include <cmocka.h>

static int collect(void *context, const char *bytes, size_t size, struct error *err)
{
    (void)err;
    buffer_add(context, bytes, size);
    return 0;
}

static int send_then_die(void *context, struct error *err)
{
    (void)context, (void)err;
    child_send(memory_zeroed(3 * MIB), 3 * MIB);
    return raise(SIGKILL);
}

static int hang(void *context, struct error *err)
{
    (void)context, (void)err;
    return pause();
}

static int work_slowly(void *context, struct error *err)
{
    (void)context;
    for (int i = 0; i < 150; i++) {
        usleep(10000);
        child_progress();
    }
    return error_set(err, ERROR_LIMIT, "its own words");
}

static void expect_failure(struct child_job job, enum error_code code, const char *words)
{
    struct error err = {0};
    assert_int_equal(child_run(&job, &err), -1);
    assert_int_equal(err.code, code);
    assert_non_null(strstr(err.message, words));
    error_clear(&err);
}

static void a_crash_is_an_error_after_what_was_sent(void **state)
{
    (void)state;
    struct buffer received = {0};
    expect_failure((struct child_job){send_then_die, collect, &received, 0}, ERROR_CORRUPT,
                   "crash");
    assert_int_equal(received.count, 3 * MIB);
    vec_free(&received);
}

static void a_hang_is_an_error(void **state)
{
    (void)state;
    expect_failure((struct child_job){.work = hang, .patience = 0.1}, ERROR_CORRUPT, "hangs");
}

static void work_that_makes_progress_outlasts_the_patience(void **state)
{
    (void)state;
    expect_failure((struct child_job){.work = work_slowly, .patience = 1.4}, ERROR_LIMIT,
                   "its own");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_crash_is_an_error_after_what_was_sent),
        cmocka_unit_test(a_hang_is_an_error),
        cmocka_unit_test(work_that_makes_progress_outlasts_the_patience),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
