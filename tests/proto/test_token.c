#include "base/memory.h"
#include "proto/token.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

static void a_token_is_the_same_however_it_was_saved(void **state)
{
    (void)state;
    static const char *const saved[] = {"s3 cré", "s3 cré\n", " \ts3 cré\r\n\r\n",
                                        "\xef\xbb\xbfs3 cré\r\n"};
    for (size_t i = 0; i < COUNT_OF(saved); i++) {
        char *token = NULL;
        assert_int_equal(token_parse(saved[i], &token, &(struct error){0}), 0);
        assert_string_equal(token, "s3 cré");
        token_free(token);
    }
}

static void a_bad_token_is_refused_without_being_quoted(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {" \r\n", "empty"}, {"secret\nmore", "several lines"}, {"secret\xe9", "encoding"}};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        char *token = NULL;
        struct error err = {0};
        assert_int_equal(token_parse(cases[i][0], &token, &err), -1);
        assert_non_null(strstr(err.message, cases[i][1]));
        assert_null(strstr(err.message, "secret"));
        error_clear(&err);
    }
}

static void a_proof_holds_only_for_its_token_side_and_nonces(void **state)
{
    (void)state;
    /* From Python's hmac.new(b"key", b"client:aa:bb", "sha256"). */
    const char *proof = "8a271bf8679720ec2250019e1056c0d4299b464c2d50e18bba1d5364557d531a";
    assert_true(token_verify(proof, "key", "client", "aa", "bb"));
    assert_false(token_verify(proof, "other", "client", "aa", "bb"));
    assert_false(token_verify(proof, "key", "daemon", "aa", "bb"));
    assert_false(token_verify(proof, "key", "client", "bb", "aa"));
    assert_false(token_verify("", "key", "client", "aa", "bb"));
    assert_false(token_verify(NULL, "key", "client", "aa", "bb"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_token_is_the_same_however_it_was_saved),
        cmocka_unit_test(a_bad_token_is_refused_without_being_quoted),
        cmocka_unit_test(a_proof_holds_only_for_its_token_side_and_nonces),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
