/* What we rely on libhdf5 to do, judged by libhdf5 with its own driver. */
#include "base/text.h"
#include "daemon/h5/codec.h"
#include "daemon/h5/header.h"
#include "daemon/h5/marks.h"
#include "daemon/h5/tiles.h"
#include "daemon/h5/values.h"

#include <math.h>
#include <setjmp.h>
#include <unistd.h>

#include <cmocka.h>

#define HEADER_ADDRESS MIB

static char path[64];
static int fd;
static struct catalog *catalog;
static struct error err;

/* Takes ' for ". */
static json_t *parse(const char *text)
{
    char *copy = memory_string(text);
    for (char *quote = copy; (quote = strchr(quote, '\'')) != NULL;)
        *quote = '"';
    json_t *json = json_loads(copy, JSON_DECODE_ANY, NULL);
    assert_non_null(json);
    free(copy);
    return json;
}

static struct dataset *define(char *description)
{
    json_t *json = parse(description);
    struct schema *schema = NULL;
    assert_int_equal(schema_parse(json, &schema, &err), 0);
    json_decref(json);
    free(description);
    return catalog_add(catalog, catalog->next_id, schema);
}

static void put(struct dataset *dataset, uint64_t chunk, struct tile tile, const void *bytes)
{
    uint64_t rows = dataset->schema->chunk_rows;
    catalog_set_slot(catalog, dataset, chunk, (struct slot){.start = chunk * rows, .rows = rows});
    catalog_set_tile(catalog, dataset, chunk, tile);
    if (bytes != NULL)
        assert_int_equal(pwrite(fd, bytes, tile.size, (off_t)tile.address), tile.size);
}

/* Gives the header's size. */
static uint64_t publish_at(uint64_t address)
{
    struct snapshot *snapshot = snapshot_take(catalog);
    struct h5_header header;
    if (h5_build_header(snapshot, address, &header, &err) != 0)
        fail_msg("%s", err.message);
    assert_true(header.end >= MAX(address + header.size, snapshot->data_end));
    assert_int_equal(pwrite(fd, header.bytes, header.size, (off_t)address), header.size);
    assert_int_equal(pwrite(fd, header.superblock, SUPERBLOCK_SIZE, 0), SUPERBLOCK_SIZE);
    assert_int_equal(ftruncate(fd, (off_t)header.end), 0);
    free(header.bytes);
    snapshot_free(snapshot);
    return header.size;
}

static void read_stock(const char *name, hid_t type, void *out)
{
    SCOPED_ID file = H5Fopen(path, H5F_ACC_RDONLY, H5P_DEFAULT);
    SCOPED_ID dataset = H5Dopen2(file, name, H5P_DEFAULT);
    assert_true(H5Dread(dataset, type, H5S_ALL, H5S_ALL, H5P_DEFAULT, out) >= 0);
}

static struct h5_reader *list(struct h5_objects *objects)
{
    struct h5_reader *reader = NULL;
    assert_int_equal(h5_reader_open_path(path, NULL, &reader, &err), 0);
    h5_reader_list(reader, objects);
    vec_foreach (object, objects)
        assert_true(object->damage == NULL && object->obstacle == NULL);
    return reader;
}

static int set_up(void **state)
{
    (void)state;
    strcpy(path, "/tmp/h5writerd-header-XXXXXX");
    fd = mkstemp(path);
    catalog = catalog_new(0xabc);
    /* Whatever a header leaves unwritten shows as 0x55. */
    void *dirt = memset(memory_blocks(2 * MIB), 0x55, 2 * MIB);
    bool written = write(fd, dirt, 2 * MIB) == 2 * MIB;
    free(dirt);
    return written ? 0 : -1;
}

static int tear_down(void **state)
{
    (void)state;
    catalog_free(catalog);
    error_clear(&err);
    close(fd);
    return unlink(path);
}

static void tiles_are_read_where_they_lie_and_gaps_as_fill(void **state)
{
    (void)state;
    struct dataset *x =
        define(memory_string("{'name':'a/x','type':'<f4','shape':[3,2],'tile':[1,2]}"));
    put(x, 0, (struct tile){.address = 3 * MIB + 1, .size = 8}, (float[]){1, 2});
    put(x, 2, (struct tile){.address = 2048, .size = 8}, (float[]){5, 6});
    publish_at(HEADER_ADDRESS);
    float got[6];
    read_stock("a/x", H5T_NATIVE_FLOAT, got);
    assert_true(got[0] == 1 && got[1] == 2 && isnan(got[2]) && got[4] == 5 && got[5] == 6);

    struct h5_objects objects = {0};
    struct h5_reader *reader = list(&objects);
    struct table tiles = {.entry_size = sizeof(struct tile)};
    assert_int_equal(h5_reader_tiles(reader, &objects.items[2], &tiles, &err), 0);
    assert_int_equal(((struct tile *)table_get(&tiles, 2))->address, 2048);
    assert_null(table_get(&tiles, 1));
    assert_int_equal(objects.items[2].max_shape[0], UINT64_MAX);
    struct ranges missing = {0};
    assert_true(mark_parse_ranges(json_object_get(objects.items[0].attrs, MARK_MISSING), &missing));
    assert_true(ranges_size(&missing) == 1 && ranges_contain(&missing, 1));
    vec_free(&missing);
    table_free(&tiles);
    h5_objects_free(&objects);
    h5_reader_close(reader);
}

static void a_whole_array_of_one_tile_is_linked(void **state)
{
    (void)state;
    put(define(memory_string("{'name':'w','type':'>i2','shape':[2],'tile':[2],'rows':'whole'}")), 0,
        (struct tile){.address = BLOCK, .size = 4}, "\1\0\0\2");
    publish_at(HEADER_ADDRESS);
    int got[2];
    read_stock("w", H5T_NATIVE_INT, got);
    assert_true(got[0] == 256 && got[1] == 2);
}

static void short_floats_mean_what_their_bits_say(void **state)
{
    (void)state;
    define(memory_string("{'name':'b','value':{'type':'bfloat16','shape':[3],'data':'gD8gwIB/'}}"));
    define(memory_string("{'name':'h','value':{'type':'<f2','shape':[3],'data':'AEgAWABc'}}"));
    publish_at(HEADER_ADDRESS);
    float got[3];
    read_stock("b", H5T_NATIVE_FLOAT, got);
    assert_true(got[0] == 1 && got[1] == -2.5F && isinf(got[2]));
    read_stock("h", H5T_NATIVE_FLOAT, got);
    assert_true(got[0] == 8 && got[1] == 128 && got[2] == 256);
}

static json_t *patterned_value(const char *type_text, size_t count)
{
    json_t *type = parse(type_text);
    uint64_t size = 0;
    assert_int_equal(type_check(type, &size, &err), 0);
    uint8_t *bytes = memory_zeroed(size * count + 1);
    for (size_t i = 0; i < size * count; i++)
        bytes[i] = (uint8_t)(i * 37 + 1);
    json_t *value = json_pack("{so s[I] so}", "type", type, "shape", (json_int_t)count, "data",
                              text_base64_json(bytes, size * count));
    free(bytes);
    return value;
}

static void every_value_comes_back_bit_for_bit(void **state)
{
    (void)state;
    json_t *types = parse(
        "['|b1','|i1','|u1','>i2','<u4','>u8','<f2','>f2','>f4','<f8','<f16','<c8','>c16','|S5',"
        "'|V3','bfloat16',{'utf8':7},{'enum':'>i2','members':{'A':-2,'B':300}},{'size':32,'fields':"
        "[{'name':'a','offset':0,'type':'|b1'},{'name':'b','offset':8,'type':{'array':'<f4',"
        "'shape':[2,2]}}]}]");
    json_t *expected = parse("{'text':{'type':'str','shape':[2],'items':['w6k=','']},"
                             "'bytes':{'type':'bytes','shape':[],'items':['YQ==']},"
                             "'runs':{'type':{'vlen':'<i2'},'shape':[2],'items':['AQACAA==','']},"
                             "'empty':{'type':'<f4','shape':null,'data':''}}");
    for (size_t i = 0; i < json_array_size(types); i++) {
        char *type = json_dumps(json_array_get(types, i), JSON_ENCODE_ANY);
        json_object_set_new(expected, type, patterned_value(type, 3));
        free(type);
    }
    json_object_set_new(expected, "none", patterned_value("'<f8'", 0));
    json_object_set_new(expected, "large", patterned_value("'<f8'", 200000));
    catalog_add_group(catalog, "g");
    json_object_update(catalog_attrs(catalog, "g"), expected);
    publish_at(HEADER_ADDRESS);

    struct h5_objects objects = {0};
    h5_reader_close(list(&objects));
    const char *name;
    json_t *value;
    json_object_foreach (expected, name, value) {
        if (!json_equal(value, json_object_get(objects.items[1].attrs, name)))
            fail_msg("%s differs", name);
    }
    h5_objects_free(&objects);
    json_decref(expected);
    json_decref(types);
}

static void a_header_has_one_size_wherever_it_lies(void **state)
{
    (void)state;
    struct dataset *x =
        define(memory_string("{'name':'x','type':'|u1','shape':[null],'tile':[1]}"));
    for (uint64_t i = 0; i < 5000; i++)
        put(x, i, (struct tile){.address = 2 * MIB + i, .size = 1}, NULL);
    assert_int_equal(publish_at(BLOCK), publish_at(100 * GIB));
}

static void a_declared_shape_costs_nothing(void **state)
{
    (void)state;
    define(
        memory_string("{'name':'x','type':'<f4','shape':[479,8192,256000],'tile':[1,4,256000]}"));
    assert_int_equal(publish_at(BLOCK), BLOCK);
}

static void a_header_grows_in_step_with_tiles_and_datasets(void **state)
{
    (void)state;
    const char *option = getenv("H5WRITERD_TEST_TILES");
    uint64_t count = option != NULL ? strtoull(option, NULL, 10) : 130000;
    struct dataset *x =
        define(memory_string("{'name':'x','type':'|u1','shape':[null],'tile':[1]}"));
    for (uint64_t i = 0; i < count; i++)
        put(x, i, (struct tile){.address = GIB + i, .size = 1}, NULL);
    uint64_t size = publish_at(BLOCK);
    assert_in_range(size, 8 * count, 9 * count);
    for (uint64_t i = 0; i < count / 260; i++)
        define(text_format("{'name':'d%d','type':'<f4','shape':[null],'tile':[1]}", (int)i));
    assert_in_range(publish_at(BLOCK) - size, 1, count / 260 * KIB);
}

static void what_hdf5_cannot_hold_is_refused_and_harms_no_later_build(void **state)
{
    (void)state;
    struct dataset *x = define(memory_string(
        "{'name':'g/x','shape':[1],'tile':[1],'type':{'size':4,'fields':[{'name':'a','offset':0,"
        "'type':'<i4'},{'name':'b','offset':2,'type':'<i2'}]}}"));
    assert_int_equal(h5_check_schema(x->schema, &err), -1);
    assert_non_null(strstr(err.message, "overlap"));
    json_t *attrs =
        json_pack("{so}", "a", patterned_value("{'enum':'<i4','members':{'A':1,'B':1}}", 1));
    assert_int_equal(h5_check_attrs(attrs, &err), -1);
    json_decref(attrs);
    catalog_delete(catalog, "g/x");
    x = define(memory_string("{'name':'g/h/y','type':'<f4','shape':[1],'tile':[1]}"));
    assert_int_equal(h5_check_schema(x->schema, &err), 0);
}

enum {
    ELEMENTS = 10001
};

static struct dataset *define_filtered(const char *filters, int32_t *plain)
{
    for (int i = 0; i < ELEMENTS; i++)
        plain[i] = i / 7 - 100;
    return define(text_format("{'name':'x%u','type':'<i4','shape':[2,%d],'tile':[1,%d],"
                              "'filters':[%s]}",
                              catalog->next_id, ELEMENTS, ELEMENTS, filters));
}

static void libhdf5_reads_what_we_encode_and_what_skipped_the_filters(void **state)
{
    (void)state;
    static int32_t plain[ELEMENTS];
    static int32_t stored[ELEMENTS];
    static int32_t got[2][ELEMENTS];
    struct dataset *x =
        define_filtered("{'id':3},{'id':2,'params':[4]},{'id':1,'params':[1]},{'id':3}", plain);
    size_t size = codec_encode(x->schema, plain, stored);
    assert_in_range(size, 1, sizeof plain / 4);
    put(x, 0, (struct tile){.address = BLOCK, .size = (uint32_t)size}, stored);
    put(x, 1, (struct tile){.address = MIB / 2, .size = sizeof plain, .mask = 15}, plain);
    publish_at(HEADER_ADDRESS);
    read_stock(x->schema->name, H5T_NATIVE_INT32, got);
    assert_memory_equal(got[0], plain, sizeof plain);
    assert_memory_equal(got[1], plain, sizeof plain);
}

static void every_codec_round_trips_and_notices_a_cut(void **state)
{
    (void)state;
    static const char *const codecs[] = {"{'id':2,'params':[4]},{'id':1}", "{'id':32000},{'id':3}",
                                         "{'id':2,'params':[3]},{'id':32015}"};
    static int32_t plain[ELEMENTS];
    static int32_t stored[ELEMENTS];
    static int32_t got[ELEMENTS];
    for (size_t i = 0; i < COUNT_OF(codecs); i++) {
        const struct schema *schema = define_filtered(codecs[i], plain)->schema;
        size_t size = codec_encode(schema, plain, stored);
        assert_int_equal(codec_decode(schema, 0, stored, size, got, &err), 0);
        assert_memory_equal(got, plain, sizeof plain);
        assert_int_equal(codec_decode(schema, 0, stored, size - 1, got, &err), -1);
        assert_int_equal(err.code, ERROR_CORRUPT);
        uint64_t noise = 1;
        for (int k = 0; k < ELEMENTS; k++)
            plain[k] = (int32_t)((noise = noise * 6364136223846793005U + 1) >> 32);
        assert_int_equal(codec_encode(schema, plain, stored), 0);
    }
    publish_at(HEADER_ADDRESS); /* needs no plugin */
}

static void an_unknown_filter_matters_only_where_it_was_applied(void **state)
{
    (void)state;
    static int32_t plain[ELEMENTS];
    static int32_t got[ELEMENTS];
    const struct schema *schema = define_filtered("{'id':32001}", plain)->schema;
    assert_false(codec_can_decode(schema));
    assert_int_equal(codec_encode(schema, plain, got), 0);
    assert_int_equal(codec_decode(schema, 0, plain, 100, got, &err), -1);
    assert_int_equal(err.code, ERROR_UNSUPPORTED);
    assert_int_equal(codec_decode(schema, 1, plain, sizeof plain, got, &err), 0);
    assert_memory_equal(got, plain, sizeof plain);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(tiles_are_read_where_they_lie_and_gaps_as_fill),
        TEST(a_whole_array_of_one_tile_is_linked),
        TEST(short_floats_mean_what_their_bits_say),
        TEST(every_value_comes_back_bit_for_bit),
        TEST(a_header_has_one_size_wherever_it_lies),
        TEST(a_declared_shape_costs_nothing),
        TEST(a_header_grows_in_step_with_tiles_and_datasets),
        TEST(what_hdf5_cannot_hold_is_refused_and_harms_no_later_build),
        TEST(libhdf5_reads_what_we_encode_and_what_skipped_the_filters),
        TEST(every_codec_round_trips_and_notices_a_cut),
        TEST(an_unknown_filter_matters_only_where_it_was_applied),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
