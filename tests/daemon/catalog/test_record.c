/* The table of records gives the operations of docs/format.md, in both directions. */
#include "daemon/catalog/record.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

#define HASH "\"00000000000000c1\""
#define SUPERBLOCK "\"iUhERg0KGgoDCAgAAAAAAAAAAAD//////////wAgAAAAAAAAABAAAAAAAAAAAAAA\""

struct seen {
    struct buffer text;
    bool kinds[RECORD_KINDS];
};

static int encode_copy(void *context, const struct record *record, struct error *err)
{
    (void)err;
    struct seen *seen = context;
    struct records copies = {0};
    records_add(&copies, *record);
    record_encode(&seen->text, &copies.items[0]);
    records_free(&copies);
    seen->kinds[record->kind] = true;
    return 0;
}

static int decode(const char *operation, struct seen *seen)
{
    json_t *json = json_loads(operation, 0, NULL);
    assert_non_null(json);
    struct error err = {0};
    seen->text.count = 0;
    int result = record_decode(json, encode_copy, seen, &err);
    assert_int_equal(err.code, result == 0 ? ERROR_NONE : ERROR_CORRUPT);
    error_clear(&err);
    json_decref(json);
    return result;
}

static void every_operation_is_encoded_as_it_was_decoded(void **state)
{
    (void)state;
    static const char *const operations[] = {
        "[\"chunk\",1,2,3,4," HASH "]",
        "[\"chunk\",1,2,3,4,null]",
        "[\"tile\",1,2,4096,4294967295,65535," HASH "]",
        "[\"tile\",1,2,4096,8,0,null]",
        "[\"serial\"," HASH ",7,5,0]",
        "[\"reshape\",1,null]",
        "[\"group\",\"a/\\\"b\\\"\"]",
        "[\"delete\",\"\"]",
        "[\"attr\",\"a\",\"name\",null]",
        "[\"drop\",null,[[0,3],[5,5]]]",
        "[\"remnants\",1,[[4,9]],[]]",
        "[\"scope\",1,[[2,3]]]",
        "[\"rollback\",0]",
        "[\"undo\"]",
        "[\"forget\"]",
        "[\"set\",{},[\"protect\",1,[[0,0]]]]",
        "[\"set\",{},[\"rejected\"," HASH ",7,5,0,\"conflict\"]]",
        "[\"set\",{},[\"left\"," HASH "]]",
        "[\"set\",{},[\"origin\",{\"length\":1}]]",
        "[\"set\",{\"total\":null}]",
        "[\"set\",{\"fingerprint\":\"{}\"}]",
        "[\"set\",{\"epoch\":1}]",
        "[\"set\",{\"shelves\":1}]",
        "[\"set\",{\"next_id\":1}]",
        "[\"set\",{\"foreign_end\":1}]",
        "[\"set\",{\"last_release\":1}]",
        "[\"header\",3,4096,8192,12288," HASH "," SUPERBLOCK "]",
        "[\"open\",420," HASH "]",
        "[\"stop\",8192," HASH "]",
        "[\"set\",{},[\"free\",[[4096,8191]]]]",
        "[\"doubt\"]",
        "[\"seal\",1,[[4,9]],[[5,5]]]",
        "[\"carry\",4096,65536,\"AQI=\"]",
        "[\"synced\"]",
    };
    struct seen seen = {.kinds[RECORD_DEFINE] = true}; /* a schema gains keys when it is parsed */
    for (size_t i = 0; i < COUNT_OF(operations); i++) {
        assert_int_equal(decode(operations[i], &seen), 0);
        seen.text.items[seen.text.count - 1] = '\0';
        assert_string_equal(seen.text.items, operations[i]);
    }
    for (int kind = 0; kind < RECORD_KINDS; kind++)
        assert_true(seen.kinds[kind]);
    vec_free(&seen.text);
}

static void only_an_optional_operation_may_be_unknown(void **state)
{
    (void)state;
    static const char *const malformed[] = {
        "[]",
        "[\"later\"]",
        "[\"total\",1]",
        "[\"set\",{\"later\":1}]",
        "[\"set\",{\"undo\":1}]",
        "[\"chunk\",1,2,3,4]",
        "[\"chunk\",0,2,3,4,null]",
        "[\"chunk\",1,-2,3,4,null]",
        "[\"tile\",1,2,4096,4294967296,0,null]",
        "[\"attr\",\"a\",\"name\"]",
        "[\"define\",1,{}]",
        "[\"tiles\",1,\"not base64\"]",
    };
    struct seen seen = {0};
    for (size_t i = 0; i < COUNT_OF(malformed); i++)
        assert_int_equal(decode(malformed[i], &seen), -1);
    assert_int_equal(decode("[\"set\",{},[\"later\",1]]", &seen), 0);
    assert_null(seen.text.items);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_operation_is_encoded_as_it_was_decoded),
        cmocka_unit_test(only_an_optional_operation_may_be_unknown),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
