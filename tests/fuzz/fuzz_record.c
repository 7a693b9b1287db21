/* Lines of JSON as the operations of a manifest. A catalog that takes them must survive compaction
 * unchanged. */
#include "daemon/catalog/record.h"
#include "daemon/catalog/snapshot.h"

#include <assert.h>

static int gather(void *all, struct buffer *text, struct error *err)
{
    (void)err;
    buffer_add(all, text->items, text->count);
    return 0;
}

static json_t *dump(const struct catalog *catalog)
{
    struct buffer text = {0};
    struct error err = {0};
    buffer_add(&text, "[", 1);
    int failed = record_dump(catalog, gather, &text, &err);
    text.items[text.count - 1] = ']';
    json_t *operations = json_loadb(text.items, text.count, 0, NULL);
    assert(!failed && operations != NULL);
    vec_free(&text);
    return operations;
}

static void check_compaction(const struct catalog *catalog)
{
    json_t *operations = dump(catalog);
    struct catalog *again = catalog_new(1);
    struct error err = {0};
    json_t *operation;
    size_t i;
    json_array_foreach (operations, i, operation) {
        int failed = record_apply(again, operation, &err);
        assert(!failed);
    }
    json_t *second = dump(again);
    assert(json_equal(operations, second));
    json_decref(second);
    json_decref(operations);
    catalog_free(again);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct catalog *catalog = catalog_new(1);
    struct error err = {0};
    for (const uint8_t *end; err.code == ERROR_NONE && (end = memchr(data, '\n', size)) != NULL;
         size -= (size_t)(end + 1 - data), data = end + 1) {
        json_t *operation = json_loadb((const char *)data, (size_t)(end - data), 0, NULL);
        if (operation != NULL)
            (void)record_apply(catalog, operation, &err);
        json_decref(operation);
    }
    if (err.code == ERROR_NONE && record_check(catalog, &err) == 0) {
        snapshot_free(snapshot_take(catalog));
        check_compaction(catalog);
    }
    error_clear(&err);
    catalog_free(catalog);
    return 0;
}
