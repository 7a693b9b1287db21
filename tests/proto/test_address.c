#include "base/memory.h"
#include "proto/address.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

static void addresses_parse_and_print_as_one_word(void **state)
{
    (void)state;
    static const struct {
        const char *typed, *name;
        uint16_t port;
        const char *printed;
    } cases[] = {
        {"tcp://example.org:7000", "example.org", 7000, "tcp://example.org:7000"},
        {"TLS://127.0.0.1:65535/", "127.0.0.1", 65535, "tls://127.0.0.1:65535"},
        {"tcp://[::1]:0", "::1", 0, "tcp://[::1]:0"},
        {"tcp://[fe80::1%25eth0]:1", "fe80::1%eth0", 1, "tcp://[fe80::1%25eth0]:1"},
        {"tcp://[fe80::1%12]:1", "fe80::1%12", 1, "tcp://[fe80::1%2512]:1"},
        {"tcp://[fe80::1%25]:1", "fe80::1%25", 1, "tcp://[fe80::1%2525]:1"},
        {"unix:///a b/é.sock", "/a b/é.sock", 0, "unix:///a%20b/%C3%A9.sock"},
        {"unix:///a%20b%2f%41", "/a b/A", 0, "unix:///a%20b/A"},
        {"unix:///100%/%00%4", "/100%/%00%4", 0, "unix:///100%25/%2500%254"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct address address;
        assert_int_equal(address_parse(cases[i].typed, &address, &(struct error){0}), 0);
        char *printed = address_format(&address);
        assert_string_equal(address.name, cases[i].name);
        assert_int_equal(address.port, cases[i].port);
        assert_string_equal(printed, cases[i].printed);
        free(printed);
        address_clear(&address);
    }
}

static void a_bad_address_is_refused_with_its_cause(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {"host:7000", "tcp://HOST:PORT"},
        {"http://host:80", "tcp://HOST:PORT"},
        {"tcp://host", "port is missing"},
        {"tcp://[::1]", "port is missing"},
        {"tcp://host:65536", "0 to 65535"},
        {"tcp://host:-1", "0 to 65535"},
        {"tcp://host:80/x", "0 to 65535"},
        {"tcp://::1:80", "brackets"},
        {"tcp://:80", "host is missing"},
        {"tcp://[]:80", "host is missing"},
        {"unix://", "path"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct address address;
        struct error err = {0};
        assert_int_equal(address_parse(cases[i][0], &address, &err), -1);
        assert_int_equal(err.code, ERROR_USAGE);
        assert_non_null(strstr(err.message, cases[i][1]));
        error_clear(&err);
    }
}

static void a_target_may_name_a_file(void **state)
{
    (void)state;
    static const char *const cases[][3] = {
        {"tcp://host:1/run 1/x%3f.h5", "run 1/x?.h5", "tcp://host:1/run%201/x%3F.h5"},
        {"tls://[::1]:1/a:2", "a:2", "tls://[::1]:1/a%3A2"},
        {"UNIX:///a/b.sock?file=c/d.h5", "c/d.h5", "unix:///a/b.sock?file=c/d.h5"},
        {"unix:///a%3Ffile=b", NULL, "unix:///a%3Ffile%3Db"},
        {"tcp://host:1/", NULL, "tcp://host:1"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct address address;
        char *file = NULL;
        assert_int_equal(address_parse_target(cases[i][0], &address, &file, &(struct error){0}), 0);
        assert_int_equal(file != NULL, cases[i][1] != NULL);
        if (file != NULL)
            assert_string_equal(file, cases[i][1]);
        char *printed =
            file != NULL ? address_format_target(&address, file) : address_format(&address);
        assert_string_equal(printed, cases[i][2]);
        free(printed);
        free(file);
        address_clear(&address);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(addresses_parse_and_print_as_one_word),
        cmocka_unit_test(a_target_may_name_a_file),
        cmocka_unit_test(a_bad_address_is_refused_with_its_cause),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
