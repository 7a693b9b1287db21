/* The catalog's containers against plain models, and its plans and records. Seeded. */
#include "daemon/catalog/record.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

enum {
    SEED = 20261225,
    UNIVERSE = 400,
};

static unsigned short random_state[3];

static uint64_t below(uint64_t limit)
{
    return (uint64_t)nrand48(random_state) % limit;
}

static struct range random_range(uint64_t longest)
{
    uint64_t start = below(UNIVERSE);
    uint64_t stop = start + below(longest);
    return (struct range){start, MIN(stop, UNIVERSE)};
}

static void paint(bool *model, struct range range, bool value)
{
    for (uint64_t i = range.start; i < range.stop; i++)
        model[i] = value;
}

static void assert_same_set(const struct ranges *set, const bool *model)
{
    for (uint64_t i = 0; i < UNIVERSE; i++)
        assert_int_equal(ranges_contain(set, i), model[i]);
    for (size_t i = 0; i < set->count; i++)
        assert_true(set->items[i].start < set->items[i].stop &&
                    (i == 0 || set->items[i - 1].stop < set->items[i].start));
}

static void test_ranges_agree_with_a_bitmap(void **state)
{
    (void)state;
    struct ranges set = {0};
    bool model[UNIVERSE] = {0};
    for (int round = 0; round < 2000; round++) {
        bool adds = below(2) == 0;
        struct ranges change = {0};
        for (uint64_t n = 1 + below(round % 2 == 0 ? 2 : 30); n > 0; n--) {
            struct range range = random_range(round % 7 == 0 ? 100 : 6);
            ranges_add(&change, range);
            paint(model, range, adds);
        }
        (adds ? ranges_add_all : ranges_remove_all)(&set, &change);
        assert_same_set(&set, model);
        vec_free(&change);

        struct range probe = random_range(10);
        uint64_t held = 0;
        for (uint64_t i = probe.start; i < probe.stop; i++)
            held += model[i];
        struct ranges gaps = ranges_gaps(&set, probe);
        assert_int_equal(ranges_size(&gaps), range_size(probe) - held);
        assert_int_equal(ranges_cover(&set, probe), held == range_size(probe));
        assert_int_equal(ranges_touch(&set, probe), held > 0);
        vec_free(&gaps);
    }
    vec_free(&set);
}

static void test_i9_a_table_holds_any_index_and_frees_empty_pages(void **state)
{
    (void)state;
    const uint64_t stride = UINT64_C(1) << 50;
    struct table table = {.entry_size = sizeof(uint64_t)};
    uint64_t model[UNIVERSE] = {0};
    for (int round = 0; round < 5000; round++) {
        uint64_t at = below(UNIVERSE);
        model[at] = below(3);
        if (model[at] != 0)
            table_set(&table, at / 50 * stride + at, &model[at]);
        else
            table_remove(&table, at / 50 * stride + at);
    }
    uint64_t seen[UNIVERSE] = {0};
    const uint64_t *entry;
    table_foreach (entry, index, &table, 0, UINT64_MAX) {
        seen[index % stride] = *entry;
        table_remove(&table, index);
    }
    assert_memory_equal(seen, model, sizeof model);
    assert_int_equal(table.root.present, 0);
    table_free(&table);
}

static enum serial_state find(const struct serials *serials, uint64_t client, uint64_t number,
                              struct result *result)
{
    return serials_find(serials, (struct serial){client, number, 0}, result);
}

static void test_i5_results_are_kept_until_the_client_has_them(void **state)
{
    (void)state;
    struct serials *serials = serials_new();
    struct result result;
    serials_add(serials, (struct serial){1, 7, 5}, (struct result){.value = 70});
    serials_add(serials, (struct serial){1, 5, 5}, (struct result){50, ERROR_CONFLICT, "why"});
    assert_int_equal(find(serials, 1, 5, &result), SERIAL_REPEATED);
    assert_int_equal(result.value, 50);
    assert_int_equal(result.rejection, ERROR_CONFLICT);
    assert_string_equal(result.message, "why");
    assert_int_equal(find(serials, 1, 6, &result), SERIAL_NEW);
    assert_int_equal(find(serials, 2, 5, &result), SERIAL_NEW);
    serials_add(serials, (struct serial){1, 8, 7}, (struct result){.value = 80});
    assert_int_equal(find(serials, 1, 5, &result), SERIAL_FORGOTTEN);

    for (uint64_t client = 2; client <= 100000; client++)
        serials_add(serials, (struct serial){client, 1, 1}, (struct result){.value = client});
    assert_int_equal(find(serials, 1, 7, &result), SERIAL_REPEATED);
    assert_int_equal(result.value, 70);
    assert_true(serials_forget(serials, 1));
    assert_int_equal(find(serials, 1, 7, &result), SERIAL_NEW);
    assert_int_equal(find(serials, 2, 1, &result), SERIAL_REPEATED);
    serials_free(serials);
}

static struct schema *planned(json_t *definition, struct error *err)
{
    struct schema *schema = NULL;
    (void)schema_plan(definition, &schema, err);
    json_decref(definition);
    return schema;
}

static void test_tiles_are_bounded_runs_of_the_array_and_waste_little(void **state)
{
    (void)state;
    for (int round = 0; round < 3000; round++) {
        json_int_t rows = 1 + (json_int_t)below(round % 2 == 0 ? 3 : 2000);
        json_int_t height = 1 + (json_int_t)below(UINT64_C(1) << below(14));
        json_int_t width = 1 + (json_int_t)below(UINT64_C(1) << below(22));
        struct error err = {0};
        struct schema *schema = planned(json_pack("{ss ss s[nII] sI}", "name", "x", "type", "<f4",
                                                  "shape", height, width, "rows", rows),
                                        &err);
        assert_non_null(schema);
        assert_in_range(schema->tile_size, 64 * KIB, 4 * MIB);
        assert_true(schema->shared || (uint64_t)rows % schema->tile[0] == 0);
        assert_true(schema->tile[2] == (uint64_t)width || schema->tile[1] == 1);
        assert_true(schema->columns == 1 || schema->tile[0] == 1);
        uint64_t row = (uint64_t)(height * width) * 4;
        assert_in_range(schema->row_size * schema->columns, row, row + row / 10);
        schema_release(schema);
    }
}

static void test_bad_definitions_are_refused_by_name(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {"{\"name\":\"/\",\"type\":\"<f4\",\"shape\":[1]}", "needs a name"},
        {"{\"name\":\"x\",\"type\":\"<f3\",\"shape\":[1]}", "not a type"},
        {"{\"name\":\"x\",\"type\":\"<f4\",\"shape\":[]}", "axis 0"},
        {"{\"name\":\"x\",\"type\":\"<f4\",\"shape\":[1,null]}", "only axis 0 can grow"},
        {"{\"name\":\"x\",\"type\":\"<f4\",\"shape\":[1,0]}", "axis 1 is empty"},
        {"{\"name\":\"x\",\"type\":\"<f4\",\"shape\":[4000000000,4000000000]}", "2^62"},
        {"{\"name\":\"x\",\"type\":\"<f4\",\"shape\":[5000000000,20000]}", "2^32 tiles"},
        {"{\"name\":\"x\",\"type\":\"<f4\",\"shape\":[1],\"rows\":\"ragged\"}", "grows"},
        {"{\"name\":\"x\",\"type\":\"<f4\",\"shape\":[1],\"rows\":0}", "rows must be"},
        {"{\"name\":\"x\",\"type\":\"<f4\",\"shape\":[1],\"fill\":\"AA==\"}", "fill value"},
        {"{\"name\":\"x\",\"type\":\"<f4\",\"shape\":[1],\"compression\":\"lzf\"}", "zstd"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct error err = {0};
        assert_null(planned(json_loads(cases[i][0], 0, NULL), &err));
        if (strstr(err.message, cases[i][1]) == NULL)
            fail_msg("%s gave: %s", cases[i][0], err.message);
        error_clear(&err);
    }
}

static int gather(void *all, struct buffer *text, struct error *err)
{
    (void)err;
    buffer_add(all, text->items, text->count);
    return 0;
}

static char *dumped(const struct catalog *catalog)
{
    struct buffer all = {0};
    buffer_add(&all, "[", 1);
    assert_int_equal(record_dump(catalog, gather, &all, NULL), 0);
    all.items[all.count - 1] = ']';
    return all.items;
}

static void put_at_random(struct catalog *catalog, struct dataset *dataset)
{
    uint64_t chunk = below(UNIVERSE);
    struct slot slot = dataset_place(dataset, chunk, below(20000));
    slot.digest = below(UINT32_MAX) << 32;
    catalog_set_slot(catalog, dataset, chunk, slot);
    struct range numbers = schema_tiles(dataset->schema, slot_rows(&slot));
    for (uint64_t number = numbers.start; number < numbers.stop; number++)
        catalog_set_tile(catalog, dataset, number,
                         (struct tile){.address = BLOCK * (1 + below(UINT32_MAX)),
                                       .size = (uint32_t)dataset->schema->tile_size});
}

static void test_a_dump_rebuilds_the_catalog_with_its_shelves(void **state)
{
    (void)state;
    struct error err = {0};
    struct catalog *catalog = catalog_new(1);
    struct dataset *dataset =
        catalog_add(catalog, 3,
                    planned(json_pack("{ss ss s[n] ss}", "name", "a/b", "type", "<i8", "shape",
                                      "rows", "ragged"),
                            &err));
    for (int round = 1; round < 1000; round++) {
        put_at_random(catalog, dataset);
        if (round % 300 == 0)
            catalog_rollback(catalog, below(UNIVERSE / 2));
        if (round % 70 == 0)
            catalog_drop(catalog, random_range(9));
    }
    char *text = dumped(catalog);
    json_t *operations = json_loads(text, 0, NULL);
    struct catalog *copy = catalog_new(1);
    for (size_t i = 0; i < json_array_size(operations); i++)
        assert_int_equal(record_apply(copy, json_array_get(operations, i), &err), 0);
    assert_int_equal(copy->shelves, 3);
    for (int undone = 0; undone <= 3; undone++) {
        assert_int_equal(record_check(copy, &err), 0);
        char *wanted = dumped(catalog);
        char *got = dumped(copy);
        assert_string_equal(got, wanted);
        free(wanted);
        free(got);
        if (copy->shelves > 0) {
            catalog_undo(catalog);
            catalog_undo(copy);
        }
    }
    json_decref(operations);
    free(text);
    catalog_free(copy);
    catalog_free(catalog);
}

int main(void)
{
    print_message("seed %d\n", SEED);
    random_state[1] = SEED & 0xffff;
    random_state[2] = SEED >> 16;
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_ranges_agree_with_a_bitmap),
        cmocka_unit_test(test_i9_a_table_holds_any_index_and_frees_empty_pages),
        cmocka_unit_test(test_i5_results_are_kept_until_the_client_has_them),
        cmocka_unit_test(test_tiles_are_bounded_runs_of_the_array_and_waste_little),
        cmocka_unit_test(test_bad_definitions_are_refused_by_name),
        cmocka_unit_test(test_a_dump_rebuilds_the_catalog_with_its_shelves),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
