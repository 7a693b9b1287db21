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

static void assert_same_runs(struct ranges got, const struct ranges *wanted)
{
    assert_int_equal(got.count, wanted->count);
    if (got.count > 0)
        assert_memory_equal(got.items, wanted->items, got.count * sizeof *got.items);
    vec_free(&got);
}

static void test_ranges_may_be_gathered_in_any_order(void **state)
{
    (void)state;
    for (int round = 0; round < 200; round++) {
        struct ranges added = {0};
        struct ranges gathered = {0};
        for (uint64_t n = below(60); n > 0; n--) {
            struct range range = random_range(12);
            ranges_add(&added, range);
            ranges_gather(&gathered, range);
        }
        ranges_merge(&gathered);
        assert_same_runs(gathered, &added);

        struct buffer text = {0};
        ranges_write_json(&added, &text);
        json_t *json = json_loads(text.items, 0, NULL);
        struct ranges parsed = {0};
        assert_true(ranges_from_json(json, &parsed));
        assert_same_runs(parsed, &added);
        json_decref(json);
        vec_free(&text);
        vec_free(&added);
    }
}

static void test_paged_ranges_agree_with_plain_ones(void **state)
{
    (void)state;
    const uint64_t universe = 20000;
    struct paged_ranges set = {0};
    struct ranges model = {0};
    size_t most_pages = 0;
    for (int round = 0; round < 200000; round++) {
        uint64_t start = below(universe);
        struct range range = {start, start + below(below(2000) == 0 ? universe / 2 : 3)};
        bool adds = below(10) < (round / 20000 % 2 == 0 ? 7 : 3);
        (adds ? paged_ranges_add : paged_ranges_remove)(&set, range);
        (adds ? ranges_add : ranges_remove)(&model, range);
        most_pages = MAX(most_pages, set.pages.count);

        start = below(universe);
        struct range probe = {start, start + below(5)};
        assert_int_equal(paged_ranges_contain(&set, start), ranges_contain(&model, start));
        assert_int_equal(paged_ranges_cover(&set, probe), ranges_cover(&model, probe));
        assert_int_equal(paged_ranges_touch(&set, probe), ranges_touch(&model, probe));
        assert_int_equal(paged_ranges_end(&set), ranges_end(&model));
        if (round % 100 != 0 && range_size(range) < 3)
            continue;
        assert_same_runs(paged_ranges_copy(&set), &model);
        assert_int_equal(paged_ranges_size(&set), ranges_size(&model));
        probe.stop += below(universe);
        struct ranges gaps = ranges_gaps(&model, probe);
        assert_same_runs(paged_ranges_gaps(&set, probe), &gaps);
        vec_free(&gaps);
    }
    assert_true(most_pages > 10);
    paged_ranges_free(&set);
    vec_free(&model);
}

static void test_a_coverage_counts_the_sets_that_hold_each_number(void **state)
{
    (void)state;
    struct coverage coverage = {0};
    struct paged_ranges sets[6] = {0};
    for (int round = 0; round < 2000; round++) {
        (below(2) == 0 ? coverage_add_to : coverage_remove_from)(
            &coverage, &sets[below(COUNT_OF(sets))], random_range(round % 5 == 0 ? UNIVERSE : 8));
        uint64_t sum = 0;
        for (uint64_t i = 0; i < UNIVERSE; i++) {
            size_t count = 0;
            for (size_t n = 0; n < COUNT_OF(sets); n++)
                count += paged_ranges_contain(&sets[n], i);
            assert_int_equal(paged_ranges_contain(coverage_held_by(&coverage, count), i),
                             count > 0);
            assert_false(paged_ranges_contain(coverage_held_by(&coverage, count + 1), i));
            sum += count;
        }
        assert_int_equal(coverage_sum(&coverage, (struct range){0, UNIVERSE}), sum);
    }
    for (size_t n = 0; n < COUNT_OF(sets); n++) {
        coverage_remove_from(&coverage, &sets[n], (struct range){0, UINT64_MAX});
        paged_ranges_free(&sets[n]);
    }
    assert_int_equal(coverage.layers.count, 0);
    coverage_free(&coverage);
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
        assert_in_range(schema->tile_size, 32 * KIB, 16 * MIB);
        assert_true(schema->tile[0] == 1 || schema->tile_size <= MIB ||
                    schema->tile_size > 8 * MIB);
        assert_true(schema->shared || (uint64_t)rows % schema->tile[0] == 0);
        assert_true(schema->tile[2] == (uint64_t)width || schema->tile[1] == 1);
        assert_true(schema->columns == 1 || schema->tile[0] == 1);
        uint64_t row = (uint64_t)(height * width) * 4;
        assert_in_range(schema->row_size * schema->columns, row, row + row / 10);
        schema_release(schema);
    }
}

static void test_plain_tiles_pass_the_readers_cache_or_are_small(void **state)
{
    (void)state;
    static const struct {
        const char *definition, *tile;
        bool shared;
    } cases[] = {
        {"{\"shape\":[8,16777216]}", "[1,4194304]", false},
        {"{\"shape\":[479,8192,256000]}", "[1,16,256000]", false},
        {"{\"shape\":[8,262144]}", "[1,262144]", false},
        {"{\"shape\":[null,384],\"rows\":4096}", "[32,384]", false},
        {"{\"shape\":[null,384],\"rows\":65536}", "[8192,384]", false},
        {"{\"shape\":[1000,384],\"rows\":65536}", "[32,384]", false},
        {"{\"shape\":[1000000000,384],\"rows\":4096}", "[512,384]", false},
        {"{\"shape\":[null,384],\"rows\":2053}", "[43,384]", true},
        {"{\"shape\":[null,384],\"rows\":4096,\"compression\":\"zstd\"}", "[512,384]", false},
        {"{\"shape\":[null,16777216],\"rows\":\"ragged\"}", "[1,1048576]", true},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        json_t *definition = json_loads(cases[i].definition, 0, NULL);
        json_object_update_new(definition, json_pack("{ss ss}", "name", "x", "type", "<f4"));
        struct schema *schema = planned(definition, &(struct error){0});
        char *tile = json_dumps(json_object_get(schema->json, "tile"), JSON_COMPACT);
        assert_string_equal(tile, cases[i].tile);
        assert_int_equal(schema->shared, cases[i].shared);
        free(tile);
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
            catalog_drop(catalog, &(struct ranges){(struct range[]){random_range(9)}, 1, 1});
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

static void apply_protection(struct catalog *catalog)
{
    struct records records = {0};
    records_add_protection(&records, catalog);
    vec_foreach (record, &records)
        assert_int_equal(catalog_apply(catalog, record, &(struct error){0}), 0);
    records_free(&records);
    paged_ranges_foreach (complete, catalog_complete(catalog))
        vec_foreach (dataset, &catalog->datasets)
            assert_true(paged_ranges_cover(&(*dataset)->once_complete, complete));
}

static void fill_chunk(struct catalog *catalog, struct dataset *dataset, uint64_t chunk)
{
    catalog_set_slot(catalog, dataset, chunk, dataset_place(dataset, chunk, 1));
    catalog_set_tile(
        catalog, dataset, 0,
        (struct tile){.address = dataset->id * GIB, .size = (uint32_t)dataset->schema->tile_size});
}

static void test_what_is_kept_of_the_run_follows_its_datasets(void **state)
{
    (void)state;
    static const char *const paths[] = {"a/b/x", "a/b/y", "a/bb", "a/c/d/x", "e/x", "f",
                                        "g",     "a/b",   "a/c",  "a",       "e",   ""};
    const uint64_t dataset_paths = 7;
    struct catalog *catalog = catalog_new(1);
    for (int round = 0; round < 20000; round++) {
        const char *path = paths[below(dataset_paths)];
        struct dataset *dataset = catalog_find(catalog, path);
        uint64_t choice = below(40);
        uint64_t chunk = below(4);
        if (choice == 0) {
            catalog_delete(catalog, paths[below(COUNT_OF(paths))]);
        } else if (choice == 1) {
            catalog_drop(catalog, &(struct ranges){&(struct range){chunk, chunk + 1}, 1, 1});
        } else if (choice == 2) {
            catalog_rollback(catalog, chunk);
        } else if (choice == 3 && catalog->shelves > 0) {
            catalog_undo(catalog);
        } else if (choice == 4 && dataset != NULL) {
            struct record reshape = {RECORD_RESHAPE, dataset->id,
                                     .number = below(2) == 0 ? 4 : NO_NUMBER};
            assert_int_equal(catalog_apply(catalog, &reshape, &(struct error){0}), 0);
        } else if (dataset != NULL) {
            fill_chunk(catalog, dataset, chunk);
        } else if (choice < 10) {
            apply_protection(catalog);
            json_t *definition = json_pack("{ss ss s[o]}", "name", path, "type", "<i8", "shape",
                                           below(2) == 0 ? json_null() : json_integer(4));
            catalog_add(catalog, catalog->next_id, planned(definition, &(struct error){0}));
        }
        catalog_audit(catalog);
        bool complete = catalog->datasets.count > 0;
        vec_foreach (each, &catalog->datasets)
            complete = complete && dataset_chunk(*each, chunk) != NULL;
        assert_int_equal(catalog_chunk_is_complete(catalog, chunk), complete);
    }
    catalog_free(catalog);
}

int main(void)
{
    print_message("seed %d\n", SEED);
    random_state[1] = SEED & 0xffff;
    random_state[2] = SEED >> 16;
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_ranges_agree_with_a_bitmap),
        cmocka_unit_test(test_ranges_may_be_gathered_in_any_order),
        cmocka_unit_test(test_paged_ranges_agree_with_plain_ones),
        cmocka_unit_test(test_a_coverage_counts_the_sets_that_hold_each_number),
        cmocka_unit_test(test_i9_a_table_holds_any_index_and_frees_empty_pages),
        cmocka_unit_test(test_i5_results_are_kept_until_the_client_has_them),
        cmocka_unit_test(test_tiles_are_bounded_runs_of_the_array_and_waste_little),
        cmocka_unit_test(test_plain_tiles_pass_the_readers_cache_or_are_small),
        cmocka_unit_test(test_bad_definitions_are_refused_by_name),
        cmocka_unit_test(test_a_dump_rebuilds_the_catalog_with_its_shelves),
        cmocka_unit_test(test_what_is_kept_of_the_run_follows_its_datasets),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
