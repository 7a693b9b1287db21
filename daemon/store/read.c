/* Requests that read stored bytes. The commit thread only copies out what a reader thread needs. */
#include "daemon/store/requests.h"

#include "base/text.h"
#include "daemon/catalog/record.h"
#include "daemon/store/check.h"
#include "daemon/store/part.h"

#include <inttypes.h>

#define LOCATE_LIMIT 4096
#define VERIFY_LIMIT 65536

struct read_job {
    struct job job;
    struct request *request;
    struct dataset *excerpt;
    uint64_t pin;
    uint64_t place, offset; /* for `read`: the tile or column, and where in it */
    struct verdict verdict; /* for `verify` */
};

static json_t *hash_json(uint64_t hash, bool unchecked)
{
    return unchecked ? json_null() : json_string(text_hex(hash).text);
}

static json_t *locate_tiles(const struct dataset *dataset, const struct slot *slot)
{
    json_t *tiles = json_array();
    struct range numbers = schema_tiles(dataset->schema, slot_rows(slot));
    const struct tile *tile;
    table_foreach (tile, number, &dataset->tiles, numbers.start,
                   dataset->schema->shared ? 0 : numbers.stop)
        json_array_append_new(
            tiles, json_pack("[ooio]", number_json(number), number_json(tile->size), tile->mask,
                             hash_json(tile->hash, (tile->flags & TILE_UNCHECKED) != 0)));
    return tiles;
}

static int wanted_chunks(struct store *store, const struct request *request,
                         struct dataset **dataset, struct range *chunks, struct error *err)
{
    uint64_t count = 0;
    if (request_dataset(store, request, dataset, err) != 0 ||
        request_number(request, "chunk", &chunks->start, err) != 0 ||
        request_number(request, "count", &count, err) != 0)
        return -1;
    chunks->stop = chunks->start + count;
    return 0;
}

int reply_locate(struct store *store, struct request *request, struct error *err)
{
    struct dataset *dataset = NULL;
    struct range chunks = {0};
    if (wanted_chunks(store, request, &dataset, &chunks, err) != 0)
        return -1;
    if (dataset_chunk(dataset, chunks.start) == NULL)
        return error_set(err, ERROR_INCOMPLETE, "chunk %" PRIu64 " of \"%s\" is missing",
                         chunks.start, dataset->schema->name);
    json_t *found = json_array();
    size_t entries = 0;
    const struct slot *slot;
    for (uint64_t chunk = chunks.start; chunk < chunks.stop && entries < LOCATE_LIMIT &&
                                        (slot = dataset_chunk(dataset, chunk)) != NULL;
         chunk++) {
        json_t *tiles = locate_tiles(dataset, slot);
        entries += 1 + json_array_size(tiles);
        json_array_append_new(
            found, json_pack("[oooo]", number_json(slot->start), number_json(slot->rows),
                             hash_json(slot->digest, (slot->flags & SLOT_UNCHECKED) != 0), tiles));
    }
    return json_object_set_new(request->reply, "chunks", found);
}

static void start_job(struct store *store, struct read_job job)
{
    job.pin = store->catalog->commit;
    space_pin(store->space, job.pin);
    lanes_push(store, LANE_READ, memory_copy(&job, sizeof job));
}

static void free_job(struct read_job *job)
{
    dataset_destroy(job->excerpt);
    verdict_free(&job->verdict);
    free(job);
}

static int read_column(struct store *store, const struct read_job *job, struct error *err)
{
    struct column_reader reader = {.file = &store->data, .dataset = job->excerpt};
    struct request *request = job->request;
    int result = 0;
    uint64_t size = 0;
    for (uint64_t done = 0; result == 0 && done < request->payload_size; done += size) {
        const char *bytes = NULL;
        size = request->payload_size - done;
        result = column_read(&reader, job->place, job->offset + done, &size, &bytes, err);
        if (result == 0)
            memcpy((char *)request->payload + done, bytes, size);
    }
    column_reader_free(&reader);
    return result;
}

static void run_read(struct store *store, struct job *started)
{
    struct read_job *job = (struct read_job *)started;
    struct request *request = job->request;
    struct error *err = &request->error;
    const struct tile *tile = table_get(&job->excerpt->tiles, job->place);
    request->payload = memory_blocks(request->payload_size);
    int result = job->excerpt->schema->shared
                     ? read_column(store, job, err)
                     : file_read_any(&store->data, request->payload, request->payload_size,
                                     tile->address + job->offset, err);
    if (result != 0) {
        request->payload_size = 0;
        err->code = ERROR_CORRUPT;
        error_suffix(err, "Run `h5writerctl verify` to find the chunks of \"%s\" that this affects",
                     job->excerpt->schema->name);
    }
    space_unpin(store->space, job->pin);
    free_job(job);
    request_finish(store, request);
}

/* The numbers of the tiles that a read needs, `columns` apart. */
static int tiles_to_read(const struct dataset *dataset, const struct read_job *job, uint64_t size,
                         struct range *numbers, struct error *err)
{
    const struct schema *schema = dataset->schema;
    const struct tile *tile = table_get(&dataset->tiles, job->place);
    if (size > READ_LIMIT)
        return error_set(err, ERROR_LIMIT, "a read is over the limit of %s",
                         text_size(READ_LIMIT).text);
    *numbers = (struct range){job->place, job->place + 1};
    if (schema->shared ? job->place >= schema->columns ||
                             job->offset + size > schema_row_limit(schema) * schema->row_size
                       : tile == NULL || job->offset + size > tile->size)
        return error_set(err, ERROR_INCOMPLETE,
                         "those bytes of \"%s\" are not stored, or no longer", schema->name);
    if (schema->shared)
        *numbers =
            (struct range){job->offset / schema->tile_size * schema->columns + job->place,
                           divide_up(job->offset + size, schema->tile_size) * schema->columns};
    return 0;
}

int start_read(struct store *store, struct request *request, struct error *err)
{
    struct dataset *dataset = NULL;
    struct read_job job = {.job.run = run_read, .request = request};
    uint64_t size = 0;
    struct range numbers;
    if (request_dataset(store, request, &dataset, err) != 0 ||
        request_number(request, dataset->schema->shared ? "column" : "tile", &job.place, err) !=
            0 ||
        request_number(request, "offset", &job.offset, err) != 0 ||
        request_number(request, "size", &size, err) != 0 ||
        tiles_to_read(dataset, &job, size, &numbers, err) != 0)
        return -1;
    request->payload_size = size;
    job.excerpt = dataset_new(dataset->id, schema_retain(dataset->schema));
    for (uint64_t number = numbers.start; number < numbers.stop;
         number += dataset->schema->columns) {
        const struct tile *tile = table_get(&dataset->tiles, number);
        if (tile != NULL)
            table_set(&job.excerpt->tiles, number, tile);
    }
    start_job(store, job);
    return 0;
}

/* Keeps the first checksums of a chunk, unless it has been replaced meanwhile. */
static bool keep_sums(struct store *store, const struct dataset *excerpt, uint64_t chunk)
{
    struct dataset *dataset = catalog_dataset(store->catalog, excerpt->id);
    const struct slot *now = dataset != NULL ? dataset_chunk(dataset, chunk) : NULL;
    struct part part = {.dataset = dataset,
                        .slot = *(struct slot *)table_get(&excerpt->slots, chunk)};
    if (now == NULL || (now->flags & SLOT_UNCHECKED) == 0 || part.slot.shelf != 0)
        return false;
    struct error err = {0};
    bool writable = commit_prepare(store, part_record_size(&part), false, &err) == 0;
    error_clear(&err);
    if (!writable)
        return false;
    store->catalog->commit++;
    catalog_set_slot(store->catalog, dataset, chunk, part.slot);
    record_write_slot(&store->group.operations, dataset->id, chunk, &part.slot);
    struct range numbers = schema_tiles(dataset->schema, slot_rows(&part.slot));
    const struct tile *tile;
    table_foreach (tile, number, &excerpt->tiles, numbers.start,
                   dataset->schema->shared ? 0 : numbers.stop)
        part_set_tile(store, dataset, number, *tile);
    return true;
}

/* Back on the commit thread. */
static void end_verify(struct store *store, struct job *started)
{
    struct read_job *job = (struct read_job *)started;
    uint64_t summed = 0;
    vec_foreach (chunks, &job->verdict.summed)
        for (uint64_t chunk = chunks->start; chunk < chunks->stop; chunk++)
            summed += keep_sums(store, job->excerpt, chunk);
    json_object_update_new(job->request->reply,
                           json_pack("{so so so so}", "commit", number_json(job->pin), "bytes",
                                     number_json(job->verdict.bytes), "bad",
                                     ranges_to_json(&job->verdict.bad), "summed",
                                     number_json(summed)));
    queue_push(&store->group.answered, job->request);
    free_job(job);
}

static void run_verify(struct store *store, struct job *started)
{
    struct read_job *job = (struct read_job *)started;
    const struct slot *slot;
    table_foreach (slot, chunk, &job->excerpt->slots, 0, UINT64_MAX)
        if (slot->shelf != 0)
            table_remove(&job->excerpt->slots, chunk);
    check_chunks(&store->data, job->excerpt, (struct range){0, UINT64_MAX}, &job->verdict);
    space_unpin(store->space, job->pin);
    started->run = end_verify;
    lanes_push(store, LANE_COMMIT, started);
}

int start_verify(struct store *store, struct request *request, struct error *err)
{
    struct dataset *dataset = NULL;
    struct range chunks = {0};
    if (wanted_chunks(store, request, &dataset, &chunks, err) != 0)
        return -1;
    if (range_size(chunks) > VERIFY_LIMIT)
        return error_set(err, ERROR_LIMIT, "one request verifies at most %d chunks", VERIFY_LIMIT);
    start_job(store, (struct read_job){.job.run = run_verify,
                                       .request = request,
                                       .excerpt = dataset_excerpt(dataset, chunks)});
    return 0;
}
