/* Requests that declare and describe datasets. */
#include "daemon/api/handlers.h"

#include "base/log.h"
#include "base/text.h"
#include "daemon/api/advice.h"
#include "daemon/catalog/remedy.h"

#include <inttypes.h>

/* What one `define` would do. */
struct declaration {
    const struct request *request;
    struct catalog *added; /* only to check the new names against each other */
    struct records records;
    uint32_t next_id;
    uint64_t total;
    uint64_t plain_bytes; /* of the new fixed shapes without compression */
    uint32_t tiny_tiles;  /* a new dataset whose chosen tiles waste most of their blocks, or 0 */
};

/* Of axis 0, as a reshape record gives it. */
static uint64_t declared_length(const struct schema *schema)
{
    return schema->grows ? NO_NUMBER : schema->shape[0];
}

/* Where only the size of axis 0 differs, the advice is the resize that mends that. */
static int check_same(struct store *store, const struct declaration *declaration,
                      const struct schema *have, const struct schema *wanted,
                      const json_t *definition, struct error *err)
{
    if (schema_check_same(have, wanted, definition, err) == 0)
        return 0;
    if (have->layout == LAYOUT_WHOLE || have->grows || wanted->grows)
        return -1;
    uint64_t total = schema_chunk_count(wanted);
    struct schema *resized = NULL;
    struct error ignored = {0};
    if (total >= catalog_chunk_end(catalog_of(store)) &&
        schema_reshape(have, wanted->shape[0], &resized, &ignored) == 0 &&
        schema_check_same(resized, wanted, definition, &ignored) == 0) {
        bool needs_length =
            wanted->shape[0] % wanted->chunk_rows != 0 || total == schema_chunk_count(have);
        err->remedy = REMEDY_NONE;
        advice_add_resize(declaration->request, err, total, needs_length ? wanted->shape[0] : 0);
    }
    schema_release(resized);
    error_clear(&ignored);
    return -1;
}

/* A dataset with chunks that has as many rows as `schema` would, or NULL. */
static const struct dataset *find_as_long(const struct catalog *catalog,
                                          const struct schema *schema)
{
    vec_foreach (dataset, &catalog->datasets)
        if ((*dataset)->schema->chunk_rows > 0 && dataset_has_chunks(*dataset) &&
            catalog_length(*dataset, catalog_total(catalog)) == schema->shape[0])
            return *dataset;
    return NULL;
}

static int check_total(struct store *store, struct declaration *declaration,
                       const struct schema *schema, struct error *err)
{
    if (schema->grows)
        return 0;
    uint64_t count = schema_chunk_count(schema);
    uint64_t end = catalog_chunk_end(catalog_of(store));
    if (declaration->total != TOTAL_UNKNOWN && count != declaration->total) {
        error_format(err, ERROR_MISMATCH,
                     "dataset \"%s\" would have %" PRIu64 " chunks, but the run has %" PRIu64,
                     schema->name, count, declaration->total);
        const struct dataset *model = find_as_long(catalog_of(store), schema);
        if (model != NULL && model->schema->chunk_rows != schema->chunk_rows)
            return error_advise(err,
                                "\"%s\" is as long, and has %" PRIu64
                                " rows in a chunk. Declare this one with the same",
                                model->schema->name, model->schema->chunk_rows);
        if (declaration->total == catalog_total(catalog_of(store)) && count >= end)
            advice_add_resize(declaration->request, err, count, 0);
        return remedy_set(err, REMEDY_STORE_WITHOUT_CHUNKS);
    }
    if (count < end)
        return error_set(err, ERROR_MISMATCH,
                         "dataset \"%s\" would have %" PRIu64 " chunks, but chunk %" PRIu64
                         " is already stored",
                         schema->name, count, end - 1);
    declaration->total = count;
    return 0;
}

/* Takes over the reference to `schema`. */
static int declare_new(struct store *store, struct declaration *declaration, struct schema *schema,
                       struct error *err)
{
    if (catalog_check_name(catalog_of(store), schema->name, err) != 0 ||
        catalog_check_name(declaration->added, schema->name, err) != 0 ||
        check_total(store, declaration, schema, err) != 0 ||
        trials_check(declaration->request, schema->name, err) != 0) {
        schema_release(schema);
        return -1;
    }
    uint32_t id = declaration->next_id++;
    catalog_add(declaration->added, id, schema);
    records_add(&declaration->records, (struct record){RECORD_DEFINE, id, .schema = schema});
    if (schema_plain_mask(schema) == 0)
        declaration->plain_bytes += schema->shape[0] * schema->row_size * schema->columns;
    return 0;
}

/* A foreign file does not say how long its writer meant axis 0 to become, so a producer may. */
static bool may_reshape(const struct schema *have, const struct schema *wanted)
{
    const json_t *most = json_object_get(json_object_get(have->json, "hdf5"), "max_shape");
    return have->adopted && have->layout == wanted->layout &&
           (have->grows != wanted->grows ||
            (have->shape[0] != wanted->shape[0] && json_is_null(json_array_get(most, 0))));
}

/* Fixed shapes must agree, so the adopted ones that end where the run does are left to grow until
 * they are declared too. The run's total is the new one. */
static void change_total(struct store *store, struct declaration *declaration,
                         const struct dataset *changed, const struct schema *reshaped)
{
    uint64_t total = reshaped->grows ? TOTAL_UNKNOWN : schema_chunk_count(reshaped);
    if (changed->schema->grows || total == declaration->total)
        return;
    vec_foreach (at, &catalog_of(store)->datasets)
        if (dataset_has_chunks(*at) && !(*at)->schema->grows &&
            !may_reshape((*at)->schema, reshaped))
            return;
    /* These come first, since the same request may go on to give one of them its length. */
    struct records records = {0};
    vec_foreach (at, &catalog_of(store)->datasets)
        if (dataset_has_chunks(*at) && !(*at)->schema->grows && *at != changed)
            records_add(&records, (struct record){RECORD_RESHAPE, (*at)->id, .number = NO_NUMBER});
    vec_foreach (record, &declaration->records)
        records_add(&records, *record);
    records_free(&declaration->records);
    declaration->records = records;
    records_add(&declaration->records, (struct record){RECORD_TOTAL, .number = NO_NUMBER});
    declaration->total = TOTAL_UNKNOWN;
}

static int declare_reshaped(struct store *store, struct declaration *declaration,
                            const struct dataset *dataset, const struct schema *wanted,
                            const json_t *definition, struct error *err)
{
    struct schema *reshaped = NULL;
    if (schema_reshape(dataset->schema, declared_length(wanted), &reshaped, err) != 0)
        return -1;
    uint64_t end = paged_ranges_end(&dataset->live_rows);
    bool holds = reshaped->grows || end == reshaped->shape[0] ||
                 (end < reshaped->shape[0] && end % reshaped->chunk_rows == 0);
    int result = schema_check_same(holds ? reshaped : dataset->schema, wanted, definition, err);
    if (result == 0) {
        change_total(store, declaration, dataset, reshaped);
        result = check_total(store, declaration, reshaped, err);
    }
    if (result == 0)
        records_add(&declaration->records, (struct record){RECORD_RESHAPE, dataset->id,
                                                           .number = declared_length(reshaped)});
    schema_release(reshaped);
    return result;
}

static int declare(struct store *store, struct declaration *declaration, const json_t *definition,
                   struct error *err)
{
    struct schema *schema = NULL;
    if (schema_plan(definition, &schema, err) != 0)
        return -1;
    if (schema->layout == LAYOUT_WHOLE) {
        error_format(err, ERROR_MISMATCH, "a whole array is stored, not declared");
        return schema_abandon(&schema, err);
    }
    const struct dataset *have = catalog_find(catalog_of(store), schema->name);
    if (have != NULL) {
        int result = may_reshape(have->schema, schema)
                         ? declare_reshaped(store, declaration, have, schema, definition, err)
                         : check_same(store, declaration, have->schema, schema, definition, err);
        schema_release(schema);
        return result;
    }
    if (declare_new(store, declaration, schema, err) != 0)
        return -1;
    if (json_is_array(json_object_get(definition, "chunks")) && schema->tile_size < BLOCK / 2)
        declaration->tiny_tiles = declaration->next_id - 1;
    struct schema *spans = NULL;
    if (schema->layout == LAYOUT_RAGGED && (schema_plan_spans(schema, &spans, err) != 0 ||
                                            declare_new(store, declaration, spans, err) != 0))
        return error_wrap(err, "the spans of the ragged dataset \"%s\"", schema->name);
    return 0;
}

/* Takes over `text`. */
static void add_notice(struct request *request, char *text)
{
    log_line("%s", text);
    json_object_update_missing_new(request->reply, json_pack("{s[]}", "notices"));
    json_array_append_new(json_object_get(request->reply, "notices"), text_json(text));
    free(text);
}

static void warn_of_space(struct store *store, struct request *request,
                          const struct declaration *declaration)
{
    uint64_t size = declaration->plain_bytes;
    uint64_t free_bytes = size > 0 ? room_free_disk(room_of(store)) : UINT64_MAX;
    if (size > free_bytes)
        add_notice(request,
                   text_format("%s: the declared shape needs %s, but the disk has only %s free. "
                               "Chunks will be refused once it is full",
                               store_path(store), text_size(size).text,
                               text_size(free_bytes).text));
    if (declaration->tiny_tiles == 0)
        return;
    const struct schema *tiny = catalog_dataset(catalog_of(store), declaration->tiny_tiles)->schema;
    add_notice(request,
               text_format("%s: each tile of \"%s\" holds %s, but takes %s of the disk. Give "
                           "larger chunks, or leave them out",
                           store_path(store), tiny->name, text_size(tiny->tile_size).text,
                           text_size(BLOCK).text));
}

int serve_define(struct store *store, struct request *request, struct error *err)
{
    const json_t *definitions = json_object_get(request->message, "datasets");
    if (!json_is_array(definitions))
        return error_set(err, ERROR_MISMATCH, "\"datasets\" must be a list");
    struct declaration declaration = {.request = request,
                                      .added = catalog_new(0),
                                      .next_id = catalog_of(store)->next_id,
                                      .total = catalog_total(catalog_of(store))};
    int result = 0;
    for (size_t i = 0; result == 0 && i < json_array_size(definitions); i++)
        result = declare(store, &declaration, json_array_get(definitions, i), err);
    if (result == 0 && declaration.added->datasets.count > 0 &&
        json_is_true(json_object_get(request->message, "first")) &&
        catalog_of(store)->run.datasets > 0) {
        error_format(err, ERROR_MISMATCH, "there is no dataset \"%s\"",
                     declaration.added->datasets.items[0]->schema->name);
        result = remedy_set(err, REMEDY_DECLARE);
    }
    if (declaration.added->datasets.count > 0)
        records_add_protection(&declaration.records, catalog_of(store));
    catalog_free(declaration.added);
    if (result == 0)
        result = request_change(store, request, &declaration.records, ORDINARY, err);
    records_free(&declaration.records);
    if (result == 0)
        warn_of_space(store, request, &declaration);
    return result;
}

static json_t *describe(const struct dataset *dataset, uint64_t total)
{
    const struct schema *schema = dataset->schema;
    json_t *description = json_deep_copy(schema->json); /* the reply goes to another thread */
    char *dtype = type_name(schema->type);
    json_object_del(description, "hdf5");
    json_object_update_missing_new(
        description,
        json_pack("{sI ss sI sb sb sn so so}", "id", (json_int_t)dataset->id, "dtype", dtype,
                  "length", (json_int_t)catalog_length(dataset, total), "shared", 0, "spans", 0,
                  "compression", "type", json_deep_copy(schema->type), "shape",
                  status_shape(dataset, total)));
    free(dtype);
    return description;
}

int reply_define(struct store *store, struct request *request, struct error *err)
{
    const json_t *definitions = json_object_get(request->message, "datasets");
    json_t *descriptions = json_array();
    json_object_set_new(request->reply, "datasets", descriptions);
    json_object_update_missing_new(request->reply, json_pack("{s[]}", "notices"));
    uint64_t total = catalog_total(catalog_of(store));
    for (size_t i = 0; i < json_array_size(definitions); i++) {
        char *name = NULL;
        const json_t *given = json_object_get(json_array_get(definitions, i), "name");
        if (schema_normal_path(json_string_value(given), &name, err) != 0)
            return -1;
        const struct dataset *dataset = catalog_find(catalog_of(store), name);
        free(name);
        if (dataset == NULL)
            return error_set(err, ERROR_NOT_FOUND, "the dataset was deleted meanwhile");
        json_array_append_new(descriptions, describe(dataset, total));
    }
    return 0;
}

int reply_plan(struct store *store, struct request *request, struct error *err)
{
    struct schema *schema = NULL;
    if (schema_plan(json_object_get(request->message, "dataset"), &schema, err) != 0)
        return -1;
    struct dataset *dataset = dataset_new(0, schema);
    json_object_set_new(request->reply, "dataset",
                        describe(dataset, catalog_total(catalog_of(store))));
    dataset_destroy(dataset);
    return 0;
}

int reply_describe(struct store *store, struct request *request, struct error *err)
{
    char *name = NULL;
    if (!json_is_string(json_object_get(request->message, "name")))
        name = memory_string("");
    else if (request_path(request, "name", &name, err) != 0)
        return -1;
    json_t *datasets = json_array();
    json_t *groups = json_array();
    uint64_t total = catalog_total(catalog_of(store));
    struct datasets found = {0};
    catalog_list(catalog_of(store), name, &found, groups);
    vec_foreach (dataset, &found)
        json_array_append_new(datasets, describe(*dataset, total));
    vec_free(&found);
    json_object_set_new(request->reply, "datasets", datasets);
    json_object_set_new(request->reply, "groups", groups);
    free(name);
    return 0;
}
