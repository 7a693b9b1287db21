#include "tests/sim/producer.h"

#include "base/text.h"
#include "daemon/h5/codec.h"
#include "tests/sim/dice.h"

#include <assert.h>

#define ELEMENT "<u4"

static json_t *whole_definition(size_t count)
{
    return json_pack("{ss ss ss s[I]}", "name", WHOLE_NAME, "rows", "whole", "type", ELEMENT,
                     "shape", (json_int_t)count);
}

void producer_clear(struct producer *producer)
{
    json_decref(producer->description);
    json_decref(producer->whole);
    producer->description = producer->whole = NULL;
}

/* Only `verify` tells it, so a store without datasets does not. */
static bool ask_commit(struct producer *producer)
{
    json_t *dataset = json_array_get(json_object_get(producer->description, "datasets"), 0);
    if (dataset == NULL)
        return true;
    json_t *reply = driver_ask(producer->disk, producer->store,
                               json_pack("{ss sO si si}", "op", "verify", "dataset",
                                         json_object_get(dataset, "id"), "chunk", 0, "count", 0));
    bool answered = reply != NULL;
    producer->commit = (uint64_t)json_integer_value(json_object_get(reply, "commit"));
    json_decref(reply);
    return answered;
}

bool producer_greet(struct producer *producer)
{
    struct disk *disk = producer->disk;
    struct store *store = producer->store;
    producer_clear(producer);
    json_t *welcome = driver_ask(disk, store, json_pack("{ss}", "op", "hello"));
    producer->epoch = (uint64_t)json_integer_value(json_object_get(welcome, "epoch"));
    json_decref(welcome);
    producer->description = driver_ask(disk, store, json_pack("{ss}", "op", "describe"));
    producer->whole = driver_ask(
        disk, store,
        json_pack("{ss so}", "op", "plan", "dataset", whole_definition(elements_count(0))));
    return producer->description != NULL && producer->whole != NULL && ask_commit(producer);
}

static json_t *description_of(const struct producer *producer, unsigned dataset)
{
    const struct kind *kind = &producer->plan->kinds[dataset];
    json_t *description = NULL;
    size_t i;
    json_array_foreach (json_object_get(producer->description, "datasets"), i, description)
        if (strcmp(json_string_value(json_object_get(description, "name")), kind->name) == 0)
            break;
    assert(i < json_array_size(json_object_get(producer->description, "datasets")));
    assert(json_is_true(json_object_get(description, "shared")) == kind->shared);
    json_t *tile_width = json_array_get(json_object_get(description, "tile"), 1);
    assert(json_integer_value(tile_width) ==
           (kind->tile_width > 0 ? kind->tile_width : kind->width));
    return description;
}

static json_int_t id_of(const struct producer *producer, unsigned dataset)
{
    return json_integer_value(json_object_get(description_of(producer, dataset), "id"));
}

static void send_tile(struct producer *producer, struct upload *upload, uint32_t id,
                      const struct schema *schema, const void *tile, size_t stride)
{
    char *encoded = memory_resize(NULL, schema->tile_size);
    size_t size = codec_encode(schema, tile, encoded);
    struct piece piece = {id, size > 0 ? PIECE_ENCODED_TILE : PIECE_TILE,
                          XXH3_64bits(tile, schema->tile_size)};
    driver_send(producer->disk, producer->store, upload, piece, size > 0 ? encoded : tile,
                size > 0 ? size : schema->tile_size, stride);
    free(encoded);
}

/* Cuts an array into the order of docs/protocol.md, padded with fill: a column of all its rows
 * after the other if tiles are shared, and else tile after tile. */
static struct buffer arrange(const struct schema *schema, const uint32_t *elements, size_t count)
{
    size_t width = schema->rank > 1 ? schema->shape[1] : 1;
    size_t tile_width = schema->row_size / sizeof *elements;
    size_t rows = count / width;
    size_t band_rows = schema->shared ? MAX(rows, 1) : schema->tile[0];
    struct buffer bytes = {0};
    size_t size = divide_up(rows, band_rows) * band_rows * schema->columns * schema->row_size;
    vec_reserve(&bytes, size + 1);
    bytes.count = size;
    schema_fill(schema, bytes.items, size);
    for (size_t row = 0; row < rows; row++)
        for (size_t column = 0; column < schema->columns; column++) {
            size_t place =
                (row / band_rows * schema->columns + column) * band_rows + row % band_rows;
            size_t first = column * tile_width;
            memcpy(bytes.items + place * schema->row_size, elements + row * width + first,
                   MIN(tile_width, width - first) * sizeof *elements);
        }
    return bytes;
}

/* Other work of the store goes on between the pieces. */
static void send_array(struct producer *producer, struct upload *upload, uint32_t id,
                       const json_t *description, size_t count, uint32_t seed, unsigned place,
                       uint64_t *dice)
{
    struct schema *schema;
    struct error err = {0};
    int failed = schema_parse(description, &schema, &err);
    assert(!failed);
    uint32_t *elements = memory_resize(NULL, (count + 1) * sizeof *elements);
    elements_make(elements, count, seed, place);
    struct buffer bytes = arrange(schema, elements, count);
    free(elements);
    for (size_t done = 0, step; done < bytes.count; done += step) {
        size_t stride = dice_one_in(dice, 6) ? 20000 + dice_below(dice, 20000) : SIZE_MAX;
        step = schema->shared ? 1 + dice_below(dice, 2 * bytes.count) : schema->tile_size;
        if (schema->shared)
            driver_send(producer->disk, producer->store, upload, (struct piece){id, PIECE_ROWS, 0},
                        bytes.items + done, MIN(step, bytes.count - done), stride);
        else
            send_tile(producer, upload, id, schema, bytes.items + done, stride);
        if (dice_one_in(dice, 3))
            (void)driver_step_worker(producer->disk, producer->store,
                                     dice_below(dice, WORKER_KINDS));
    }
    vec_free(&bytes);
    schema_release(schema);
}

static void prepare_commit(struct producer *producer, struct op op, struct request *request,
                           uint64_t *dice)
{
    struct commit *commit = &request->commit;
    commit->chunk = op.kind == OP_APPEND ? 0 : op.chunk;
    commit->flags = op.kind == OP_APPEND ? COMMIT_APPEND : op.kind == OP_PUT ? 0 : COMMIT_REPLACE;
    commit->parts = memory_zeroed(DATASETS * sizeof *commit->parts);
    request->upload = upload_new(producer->store);
    for (unsigned dataset = 0; dataset < DATASETS; dataset++) {
        if (!(op.datasets >> dataset & 1))
            continue;
        struct commit_part part = {(uint32_t)id_of(producer, dataset),
                                   plan_rows(producer->plan, dataset, op.chunk, op.seed)};
        commit->parts[commit->part_count++] = part;
        send_array(producer, request->upload, part.dataset, description_of(producer, dataset),
                   part.rows * producer->plan->kinds[dataset].width, op.seed,
                   elements_place(dataset), dice);
    }
}

static json_t *value_of(uint32_t seed)
{
    if (seed == 0)
        return json_null();
    size_t count = elements_count(seed);
    uint32_t *elements = memory_resize(NULL, count * sizeof *elements);
    elements_make(elements, count, seed, 0);
    json_t *data = text_base64_json(elements, count * sizeof *elements);
    free(elements);
    return json_pack("{ss s[I] so}", "type", ELEMENT, "shape", (json_int_t)count, "data", data);
}

static json_t *whole_arguments(struct producer *producer, uint32_t seed, struct request *request,
                               uint64_t *dice)
{
    size_t count = elements_count(seed);
    if (count < elements_count(0))
        return json_pack("{s{ss ss so}}", "dataset", "name", WHOLE_NAME, "rows", "whole", "value",
                         value_of(seed));
    request->upload = upload_new(producer->store);
    send_array(producer, request->upload, 0, json_object_get(producer->whole, "dataset"), count,
               seed, 0, dice);
    return json_pack("{so si}", "dataset", whole_definition(count), "upload", 1);
}

static json_t *definitions(const struct plan *plan, struct op op)
{
    json_t *list = json_array();
    for (unsigned dataset = 0; dataset < DATASETS; dataset++) {
        const struct kind *kind = &plan->kinds[dataset];
        if (!(op.datasets >> dataset & 1))
            continue;
        json_t *length = plan->grows || kind->rows == 0
                             ? json_null()
                             : json_integer(plan_length(plan, dataset, op.total));
        json_t *rows = kind->rows == 0   ? json_string("ragged")
                       : kind->rows == 1 ? json_null()
                                         : json_integer(kind->rows);
        json_t *definition =
            json_pack("{ss ss s[oi] so so ss?}", "name", kind->name, "type", ELEMENT, "shape",
                      length, kind->width, "rows", rows, "fill",
                      text_base64_json(&(uint32_t){FILL}, 4), "compression", kind->compression);
        if (kind->tile_width > 0)
            json_object_set_new(definition, "chunks",
                                json_pack("[ii]", kind->tile_rows, kind->tile_width));
        json_array_append_new(list, definition);
    }
    return list;
}

static json_t *names(const struct plan *plan, uint32_t datasets)
{
    json_t *list = json_array();
    for (unsigned dataset = 0; dataset < DATASETS; dataset++)
        if (datasets >> dataset & 1)
            json_array_append_new(list, json_string(plan->kinds[dataset].name));
    return list;
}

static json_t *arguments(struct producer *producer, struct op op, struct request *request,
                         uint64_t *dice)
{
    const struct plan *plan = producer->plan;
    switch (op.kind) {
    case OP_DROP:
        return json_pack("{s[[ii]]}", "chunks", op.chunk, op.chunk);
    case OP_DROP_UNCHANGED:
        return json_pack("{s[[ii]] sI sI}", "chunks", op.chunk, op.chunk, "dataset",
                         id_of(producer, 0), "unchanged_since", (json_int_t)op.commit);
    case OP_ATTRIBUTE:
        return json_pack("{ss s{so}}", "path", plan_owner_path(plan, op.chunk), "attrs",
                         ATTRIBUTE_NAME, value_of(op.seed));
    case OP_WHOLE:
        return whole_arguments(producer, op.seed, request, dice);
    case OP_DEFINE:
        return json_pack("{so}", "datasets", definitions(plan, op));
    case OP_DELETE:
        return json_pack("{ss}", "name", plan->kinds[DATASETS - 1].name);
    case OP_RESIZE:
        if (plan->grows || plan->kinds[0].rows == 0 || op.total < plan->chunks)
            return json_pack("{si}", "total", op.total);
        return json_pack("{si si}", "total", op.total, "length", plan_length(plan, 0, op.total));
    case OP_ROLLBACK_SOME:
        return json_pack("{si so}", "from", op.chunk, "names", names(plan, op.datasets));
    case OP_ROLLBACK:
        return json_pack("{si}", "from", op.chunk);
    case OP_OVERWRITE:
        return json_pack("{sb}", "overwrite", true);
    case OP_VERIFY:
        return json_pack("{sI si si}", "dataset", id_of(producer, 0), "chunk", 0, "count",
                         plan->chunks);
    default:
        return json_object();
    }
}

void producer_prepare(struct producer *producer, struct op op, struct request *request,
                      uint64_t *dice)
{
    if (op.kind <= OP_APPEND) {
        prepare_commit(producer, op, request, dice);
        return;
    }
    request->message = arguments(producer, op, request, dice);
    json_object_set_new(request->message, "op", json_string(op_name(op.kind)));
}
