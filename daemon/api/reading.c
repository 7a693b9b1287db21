/* Requests that find, read and check stored bytes. */
#include "daemon/api/handlers.h"

#include "base/text.h"
#include "daemon/store/reads.h"

#include <inttypes.h>

#define LOCATE_LIMIT 4096
#define VERIFY_LIMIT 65536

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

static void end_read(void *context, void *bytes, struct error *err)
{
    struct request *request = context;
    request->payload = bytes;
    request->error = *err;
    if (err->code != ERROR_NONE)
        request->payload_size = 0;
    commit_loop_return(store_commit_loop(request->private.store), &request->private.call);
}

int start_read(struct store *store, struct request *request, struct error *err)
{
    struct dataset *dataset = NULL;
    struct stored_bytes which = {0};
    if (request_dataset(store, request, &dataset, err) != 0 ||
        request_number(request, dataset->schema->shared ? "column" : "tile", &which.place, err) !=
            0 ||
        request_number(request, "offset", &which.offset, err) != 0 ||
        request_number(request, "size", &which.size, err) != 0)
        return -1;
    request->payload_size = which.size;
    if (reads_fetch(store_committer(store), dataset, which, end_read, request, err) == 0)
        return 0;
    request->payload_size = 0;
    return -1;
}

static void return_verified(struct store_call *call, const struct error *failure)
{
    struct request *request = MEMBER_OF(call, struct request, private.call);
    if (failure != NULL)
        error_assign(&request->error, failure);
    commit_loop_return(store_commit_loop(request->private.store), call);
}

/* The reply waits for the group that records the new checksums (I2). */
static void end_verify(void *context, const struct verdict *verdict, uint64_t commit,
                       uint64_t summed)
{
    struct request *request = context;
    json_object_update_new(request->reply,
                           json_pack("{so so so so}", "commit", number_json(commit), "bytes",
                                     number_json(verdict->bytes), "bad",
                                     ranges_to_json(&verdict->bad), "summed", number_json(summed)));
    request->private.call.conclude = return_verified;
    commit_loop_join_group(store_commit_loop(request->private.store), &request->private.call);
}

int start_verify(struct store *store, struct request *request, struct error *err)
{
    struct dataset *dataset = NULL;
    struct range chunks = {0};
    if (wanted_chunks(store, request, &dataset, &chunks, err) != 0)
        return -1;
    if (range_size(chunks) > VERIFY_LIMIT)
        return error_set(err, ERROR_LIMIT, "one request verifies at most %d chunks", VERIFY_LIMIT);
    reads_verify(store_committer(store), dataset, chunks, end_verify, request);
    return 0;
}
