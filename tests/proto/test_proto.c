/* Frames, paths, and text that must stay text. */
#include "base/path.h"
#include "base/text.h"
#include "proto/frame.h"

#include <fcntl.h>
#include <setjmp.h>
#include <signal.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cmocka.h>

static void test_a_commit_survives_the_wire_and_any_flipped_bit_is_caught(void **state)
{
    (void)state;
    struct commit_part parts[] = {{7, 1}, {9, UINT64_C(1) << 40}};
    struct buffer wire = {0};
    frame_add_commit(&wire, 5, &(struct commit){4, 3, 475, COMMIT_REPLACE, 2, parts});
    struct frame frame;
    struct commit commit;
    struct error err = {0};
    assert_int_equal(frame_parse(wire.items, KIB, &frame, &err), 0);
    assert_int_equal(frame_check(wire.items, &frame, &err), 0);
    assert_int_equal(
        frame_parse_commit(wire.items + FRAME_HEADER_SIZE, frame.body_size, &commit, &err), 0);
    assert_int_equal(frame.id, 5);
    assert_int_equal(commit.chunk, 475);
    assert_int_equal(commit.parts[1].rows, parts[1].rows);
    free(commit.parts);

    uint8_t *bytes = (uint8_t *)wire.items;
    for (size_t bit = 0; bit < wire.count * 8; bit++) {
        bytes[bit / 8] ^= (uint8_t)(1U << bit % 8);
        assert_true(frame_parse(bytes, wire.count - FRAME_HEADER_SIZE, &frame, &err) != 0 ||
                    frame_check(bytes, &frame, &err) != 0);
        bytes[bit / 8] ^= (uint8_t)(1U << bit % 8);
    }
    error_clear(&err);
    vec_free(&wire);
}

static bool parses_at_depth(int depth)
{
    struct buffer text = {0};
    for (int i = 0; i < 2 * depth + 1; i++)
        buffer_printf(&text, "%s", i < depth ? "{\"a\":" : i == depth ? "0" : "}");
    json_t *message = NULL;
    struct error err = {0};
    bool parses = frame_parse_message(text.items, text.count, &message, &err) == 0;
    json_decref(message);
    error_clear(&err);
    vec_free(&text);
    return parses;
}

static void test_nesting_is_refused_just_past_its_limit(void **state)
{
    (void)state;
    assert_true(parses_at_depth(NESTING_LIMIT));
    assert_false(parses_at_depth(NESTING_LIMIT + 1));
    assert_false(parses_at_depth(100000));
}

static void assert_text(char *got, const char *wanted)
{
    assert_string_equal(got, wanted);
    free(got);
}

static void test_names_cannot_steer_a_terminal_or_a_shell(void **state)
{
    (void)state;
    assert_text(text_printable("é 数据"), "é 数据");
    assert_text(text_printable("a\n\x1b[2J\xff\xc2\x9b"), "a\\x0a\\x1b[2J\\xff\\xc2\\x9b");
    assert_text(text_shell_word("/data/a-1.h5"), "/data/a-1.h5");
    assert_text(text_shell_word("it's $(x)\n"), "'it'\\''s $(x)'$'\\x0a'''");
}

static void test_base64_keeps_every_length(void **state)
{
    (void)state;
    const char bytes[] = {0, -1, 2, 0, 0, 5};
    struct buffer back = {0};
    for (size_t size = 0; size <= sizeof bytes; size++) {
        char *text = text_base64(bytes, size);
        json_t *string = json_string(text);
        assert_true(text_parse_base64(string, &back));
        assert_int_equal(back.count, size);
        assert_memory_equal(back.items, bytes, size);
        json_decref(string);
        free(text);
    }
    vec_free(&back);
}

static int leased;

static void end_lease(int number)
{
    (void)number;
    (void)fcntl(leased, F_SETLEASE, F_UNLCK);
}

static void test_an_open_waits_for_a_lease_but_not_for_a_fifo(void **state)
{
    (void)state;
    char path[] = "/tmp/h5writerd-test-XXXXXX";
    leased = mkstemp(path);
    signal(SIGIO, end_lease);
    assert_int_equal(fcntl(leased, F_SETLEASE, F_WRLCK), 0);
    int fd = path_open(path, O_RDONLY);
    assert_int_equal(unlink(path), 0);
    assert_true(fd >= 0);
    close(fd);
    close(leased);

    assert_int_equal(mkfifo(path, 0600), 0);
    fd = path_open(path, O_RDONLY);
    assert_int_equal(unlink(path), 0);
    assert_true(fd >= 0);
    close(fd);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_a_commit_survives_the_wire_and_any_flipped_bit_is_caught),
        cmocka_unit_test(test_nesting_is_refused_just_past_its_limit),
        cmocka_unit_test(test_names_cannot_steer_a_terminal_or_a_shell),
        cmocka_unit_test(test_base64_keeps_every_length),
        cmocka_unit_test(test_an_open_waits_for_a_lease_but_not_for_a_fifo),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
