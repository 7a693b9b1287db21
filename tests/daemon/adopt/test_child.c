#include "daemon/adopt/child.h"

#include <setjmp.h>
#include <signal.h>
#include <unistd.h>

#include <cmocka.h>

static int send_then_die(char **arguments, struct child *parent, struct error *err)
{
    (void)arguments, (void)err;
    child_send(parent, memory_zeroed(3 * MIB), 3 * MIB);
    return raise(SIGKILL);
}

static int hang(char **arguments, struct child *parent, struct error *err)
{
    (void)arguments, (void)parent, (void)err;
    return pause();
}

static int work_slowly(char **arguments, struct child *parent, struct error *err)
{
    (void)arguments, (void)parent;
    for (int i = 0; i < 150; i++) {
        usleep(10000);
        child_progress();
    }
    return error_set(err, ERROR_LIMIT, "its own words");
}

static int echo(char **arguments, struct child *parent, struct error *err)
{
    (void)err;
    const struct buffer *message = child_receive(parent);
    child_send(parent, message->items, message->count);
    child_send(parent, arguments[0], strlen(arguments[0]) + 1);
    return 0;
}

static const struct child_job dying = {"dying", send_then_die, CHILD_TIMEOUT};
static const struct child_job hanging = {"hanging", hang, 0.1};
static const struct child_job slow = {"slow", work_slowly, 1.4};
static const struct child_job echoing = {"echoing", echo, CHILD_TIMEOUT};
static const char *const no_arguments[] = {NULL};

/* Returns how many bytes the child sent. */
static size_t expect_failure(const struct child_job *job, enum error_code code, const char *words)
{
    struct error err = {0};
    struct child *child;
    size_t received = 0;
    assert_int_equal(child_start(job, no_arguments, -1, &child, &err), 0);
    for (const struct buffer *message; (message = child_receive(child)) != NULL;)
        received += message->count;
    assert_int_equal(child_finish(child, &err), -1);
    assert_int_equal(err.code, code);
    assert_non_null(strstr(err.message, words));
    error_clear(&err);
    return received;
}

static void a_crash_is_an_error_after_what_was_sent(void **state)
{
    (void)state;
    assert_int_equal(expect_failure(&dying, ERROR_CORRUPT, "crash"), 3 * MIB);
}

static void a_hang_is_an_error(void **state)
{
    (void)state;
    expect_failure(&hanging, ERROR_CORRUPT, "hangs");
}

static void work_that_makes_progress_outlasts_the_timeout(void **state)
{
    (void)state;
    expect_failure(&slow, ERROR_LIMIT, "its own");
}

static void a_job_gets_any_bytes_as_arguments_and_as_messages(void **state)
{
    (void)state;
    struct error err = {0};
    struct child *child;
    char *large = memset(memory_zeroed(3 * MIB), 0xfe, 3 * MIB);
    assert_int_equal(child_start(&echoing, (const char *[]){"-\xff", NULL}, -1, &child, &err), 0);
    child_send(child, large, 3 * MIB);
    const struct buffer *message = child_receive(child);
    assert_int_equal(message->count, 3 * MIB);
    assert_memory_equal(message->items, large, 3 * MIB);
    assert_string_equal(child_receive(child)->items, "-\xff");
    assert_null(child_receive(child));
    assert_int_equal(child_finish(child, &err), 0);
    free(large);
}

static void a_child_that_never_ran_does_not_blame_the_file(void **state)
{
    (void)state;
    struct error err = {0};
    struct child *child;
    const struct child_job unlisted = {"unlisted", hang, CHILD_TIMEOUT};
    assert_int_equal(child_start(&unlisted, no_arguments, -1, &child, &err), -1);
    assert_int_equal(err.code, ERROR_UNAVAILABLE);
    error_clear(&err);
}

int main(int argc, char **argv)
{
    child_main(argc, argv, (const struct child_job *[]){&dying, &hanging, &slow, &echoing, NULL});
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_crash_is_an_error_after_what_was_sent),
        cmocka_unit_test(a_hang_is_an_error),
        cmocka_unit_test(work_that_makes_progress_outlasts_the_timeout),
        cmocka_unit_test(a_job_gets_any_bytes_as_arguments_and_as_messages),
        cmocka_unit_test(a_child_that_never_ran_does_not_blame_the_file),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
