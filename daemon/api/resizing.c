/* The request that lengthens or shortens a run. */
#include "daemon/api/handlers.h"

#include "base/log.h"
#include "daemon/api/advice.h"

#include <inttypes.h>

struct resize {
    const struct request *request;
    uint64_t total;
    uint64_t length; /* for the fixed shapes in which it makes `total` chunks, or NO_NUMBER */
    bool length_is_used;
    struct records records;
};

/* A chunk keeps the rows that it was committed with. `length` is NO_NUMBER if the dataset grows. */
static int check_last_chunk(const struct resize *resize, const struct dataset *dataset,
                            uint64_t length, struct error *err)
{
    const struct schema *schema = dataset->schema;
    uint64_t end = catalog_chunk_end_of(dataset);
    if (end == 0 || schema->layout != LAYOUT_ROWS)
        return 0;
    uint64_t start = (end - 1) * schema->chunk_rows;
    uint64_t rows = paged_ranges_end(&dataset->live_rows) - start;
    uint64_t needed = MIN(schema->chunk_rows, length - start);
    bool may_be_short =
        dataset_chunk(dataset, end - 1) == NULL || (schema->grows && end == resize->total);
    if (rows == needed || (rows < needed && may_be_short))
        return 0;
    error_format(err, ERROR_MISMATCH,
                 "chunk %" PRIu64 " of \"%s\" is stored with a length of %" PRIu64
                 ", and would have to be written again with %" PRIu64,
                 end - 1, schema->name, rows, needed);
    advice_add_rollback(resize->request, err, end - 1);
    return -1;
}

static int plan_fixed(struct resize *resize, const struct dataset *dataset, uint64_t *length,
                      struct error *err)
{
    const struct schema *schema = dataset->schema;
    if (resize->total > schema_row_limit(schema) / schema->chunk_rows)
        return error_set(err, ERROR_LIMIT, "\"%s\" would pass the limit of %" PRIu64 " rows",
                         schema->name, schema_row_limit(schema));
    bool takes_length = resize->length != NO_NUMBER &&
                        divide_up(resize->length, schema->chunk_rows) == resize->total;
    resize->length_is_used = resize->length_is_used || takes_length;
    if (takes_length)
        *length = resize->length;
    else if (resize->total == schema_chunk_count(schema))
        *length = schema->shape[0];
    else
        *length = resize->total * schema->chunk_rows;
    if (*length == schema->shape[0])
        return 0;
    struct schema *reshaped = NULL;
    if (schema_reshape(schema, *length, &reshaped, err) != 0) /* as the record will */
        return -1;
    schema_release(reshaped);
    records_add(&resize->records, (struct record){RECORD_RESHAPE, dataset->id, .number = *length});
    return 0;
}

static int plan(struct resize *resize, const struct catalog *catalog, struct error *err)
{
    uint64_t end = catalog_chunk_end(catalog);
    if (resize->total < end) {
        error_format(err, ERROR_MISMATCH,
                     "the run cannot have %" PRIu64 " chunks, since chunk %" PRIu64 " is stored",
                     resize->total, end - 1);
        advice_add_rollback(resize->request, err, resize->total);
        return -1;
    }
    vec_foreach (dataset, &catalog->datasets) {
        uint64_t length = NO_NUMBER;
        if (!dataset_has_chunks(*dataset))
            continue;
        if ((!(*dataset)->schema->grows && plan_fixed(resize, *dataset, &length, err) != 0) ||
            check_last_chunk(resize, *dataset, length, err) != 0)
            return -1;
    }
    if (resize->length != NO_NUMBER && !resize->length_is_used && catalog->run.first_fixed != NULL)
        return error_set(err, ERROR_MISMATCH,
                         "a length of %" PRIu64 " does not make %" PRIu64
                         " chunks in any dataset of fixed shape. Leave the length out, or give "
                         "one that ends in the last chunk",
                         resize->length, resize->total);
    if (resize->total != catalog_total(catalog))
        records_add(&resize->records, (struct record){RECORD_TOTAL, .number = resize->total});
    return 0;
}

int serve_resize(struct store *store, struct request *request, struct error *err)
{
    struct resize resize = {.request = request, .length = NO_NUMBER};
    if (request_number(request, "total", &resize.total, err) != 0 ||
        request_optional_number(request, "length", &resize.length, err) != 0 ||
        request_check_epoch(store, request, err) != 0 ||
        plan(&resize, catalog_of(store), err) != 0) {
        records_free(&resize.records);
        return -1;
    }
    bool changes = resize.records.count > 0;
    if (request_change(store, request, &resize.records, URGENT, err) != 0)
        return -1;
    if (changes)
        log_line("%s: resized to %" PRIu64 " chunks", store_path(store), resize.total);
    return 0;
}
