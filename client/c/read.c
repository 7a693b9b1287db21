/* Reads a chunk through the daemon: see "Reading" in docs/protocol.md. */
#include "base/hash.h"
#include "base/short_text.h"
#include "base/text.h"
#include "client/c/client.h"
#include "client/c/place.h"
#include "client/c/result.h"

#include <inttypes.h>

#define READS_AHEAD 4
/* One failure in the same place proves no damage: a chunk that was replaced twice may lie where it
 * lay before. */
#define TRIES_IN_PLACE 3
#define TRIES 100

struct read {
    struct client_request request;
    bool open;
    struct block block;
    uint64_t at; /* within the block */
    struct buffer bytes;
};

/* One part on its way into the caller's buffer. */
struct fetch {
    h5writer *store;
    struct place place;
    char *part;
    struct read reads[READS_AHEAD];
    size_t turn;
    XXH3_state_t *hasher;
    struct error failure; /* the first */
};

static void fail_checksum(struct fetch *fetch)
{
    char *word = text_shell_word(peer_label(client_peer(fetch->store)));
    error_format(&fetch->failure, ERROR_CORRUPT,
                 "it fails its checksum. `h5writerctl verify %s` names all that is damaged", word);
    free(word);
}

static void check_hash(struct fetch *fetch, const struct block *block)
{
    uint64_t expected = 0;
    if (text_parse_hex(block->hash, &expected) && XXH3_64bits_digest(fetch->hasher) != expected)
        fail_checksum(fetch);
}

static void collect(struct fetch *fetch, struct read *read)
{
    if (!read->open)
        return;
    read->open = false;
    bool wanted = fetch->failure.code == ERROR_NONE;
    struct error ignored = {0};
    int result =
        client_reply(fetch->store, &read->request, NULL, wanted ? &fetch->failure : &ignored);
    error_clear(&ignored);
    if (result != 0 || !wanted)
        return;
    size_t size = read->request.payload_size;
    if (read->at == 0 && (!fetch->place.dataset->shared || read->block.number == 0))
        XXH3_64bits_reset(fetch->hasher);
    XXH3_64bits_update(fetch->hasher, read->bytes.items, size);
    place_scatter(&fetch->place, &read->block, read->at, read->bytes.items, size, fetch->part);
    if (read->at + size == read->block.size)
        check_hash(fetch, &read->block);
}

static void ask(struct fetch *fetch, const struct block *block, uint64_t at)
{
    const h5writer_dataset *dataset = fetch->place.dataset;
    struct read *read = &fetch->reads[fetch->turn % READS_AHEAD];
    uint64_t offset = block->offset + at;
    size_t size = MIN(block->size - at, READ_LIMIT);
    collect(fetch, read);
    if (fetch->failure.code != ERROR_NONE)
        return;
    fetch->turn++;
    read->open = true;
    read->block = *block;
    read->at = at;
    vec_reserve(&read->bytes, size);
    client_send_message(fetch->store, &read->request,
                        json_pack("{ss sI sI sI sI}", "op", "read", "dataset",
                                  (json_int_t)dataset->id, dataset->shared ? "column" : "tile",
                                  (json_int_t)block->number, "offset", (json_int_t)offset, "size",
                                  (json_int_t)size));
    read->request.payload = read->bytes.items;
    read->request.payload_size = size;
    client_poll(fetch->store);
}

static int fetch_part(h5writer *store, const struct place *place, void *part, struct error *err)
{
    struct fetch fetch = {.store = store, .place = *place, .part = part, .hasher = hash_begin()};
    for (uint64_t i = 0; i < place->block_count && fetch.failure.code == ERROR_NONE; i++) {
        struct block block = place_block(place, i);
        for (uint64_t at = 0; at < block.size && fetch.failure.code == ERROR_NONE; at += READ_LIMIT)
            ask(&fetch, &block, at);
    }
    for (size_t i = 0; i < READS_AHEAD; i++) {
        struct read *read = &fetch.reads[(fetch.turn + i) % READS_AHEAD];
        collect(&fetch, read);
        vec_free(&read->bytes);
    }
    XXH3_freeState(fetch.hasher);
    int result = fetch.failure.code == ERROR_NONE ? 0 : error_copy(err, &fetch.failure);
    error_clear(&fetch.failure);
    return result;
}

static int read_part(h5writer *store, const json_t *entry, const h5writer_buffer *buffer,
                     struct error *err)
{
    struct place place;
    if (place_parse(buffer->dataset, entry, &place, err) != 0)
        return -1;
    if (place.filtered)
        return error_set(err, ERROR_UNSUPPORTED,
                         "it is stored compressed or filtered, which libh5writer cannot undo. Call "
                         "h5writer_flush and read the file with libhdf5, or use the Python client");
    if (place.size > buffer->capacity)
        return error_set(err, ERROR_MISMATCH, "it has %" PRIu64 " bytes, but its buffer holds %zu",
                         place.size, buffer->capacity);
    return fetch_part(store, &place, buffer->data, err);
}

struct reading {
    h5writer *store;
    uint64_t chunk;
    h5writer_buffer *buffers;
    size_t count;
};

/* Adds an entry of `locate` to `entries` for each buffer, and sets its size. */
static int locate(const struct reading *reading, json_t *entries, struct error *err)
{
    for (size_t i = 0; i < reading->count; i++) {
        h5writer_buffer *buffer = &reading->buffers[i];
        json_t *reply = NULL;
        if (dataset_check_owner(buffer->dataset, reading->store, err) != 0)
            return -1;
        int result = client_call(reading->store,
                                 json_pack("{ss sI sI si}", "op", "locate", "dataset",
                                           (json_int_t)buffer->dataset->id, "chunk",
                                           (json_int_t)reading->chunk, "count", 1),
                                 &reply, err);
        json_array_append(entries, json_array_get(json_object_get(reply, "chunks"), 0));
        json_decref(reply);
        struct place place;
        if (result != 0 ||
            place_parse(buffer->dataset, json_array_get(entries, i), &place, err) != 0)
            return -1;
        buffer->size = place.size;
    }
    return 0;
}

static int read_parts(const struct reading *reading, const json_t *entries, struct error *err)
{
    for (size_t i = 0; i < reading->count; i++) {
        const h5writer_buffer *buffer = &reading->buffers[i];
        if (buffer->data != NULL &&
            read_part(reading->store, json_array_get(entries, i), buffer, err) != 0)
            return error_wrap(err, "%s: chunk %" PRIu64 " of '%s'",
                              peer_label(client_peer(reading->store)), reading->chunk,
                              buffer->dataset->name);
    }
    return 0;
}

static bool daemon_is_lost(const struct error *err)
{
    return err->code == ERROR_UNKNOWN || err->code == ERROR_UNAVAILABLE ||
           err->code == ERROR_STORAGE;
}

/* `*moved` says that the chunk was replaced meanwhile, so that the result means nothing. */
static int try_once(const struct reading *reading, bool *moved, struct error *err)
{
    json_t *before = json_array();
    json_t *after = json_array();
    int result = locate(reading, before, err);
    *moved = false;
    if (result == 0) {
        result = read_parts(reading, before, err);
        if (daemon_is_lost(err) || locate(reading, after, err) != 0)
            result = -1;
        else
            *moved = !json_equal(before, after);
    }
    json_decref(before);
    json_decref(after);
    return result;
}

static int read_chunk(const struct reading *reading, struct error *err)
{
    unsigned failures = 0;
    for (unsigned tries = 0; tries < TRIES; tries++) {
        bool moved = false;
        error_clear(err);
        int result = try_once(reading, &moved, err);
        if (!moved && (err->code != ERROR_CORRUPT || ++failures == TRIES_IN_PLACE))
            return result;
    }
    return error_set(err, ERROR_CONFLICT,
                     "%s: chunk %" PRIu64
                     " was replaced again and again while it was read. Try it again",
                     peer_label(client_peer(reading->store)), reading->chunk);
}

h5writer_result h5writer_read(h5writer *store, uint64_t chunk, h5writer_buffer *buffers,
                              size_t count)
{
    struct error err = {0};
    for (size_t i = 0; i < count; i++)
        buffers[i].size = 0;
    return client_result(read_chunk(&(struct reading){store, chunk, buffers, count}, &err), &err);
}
