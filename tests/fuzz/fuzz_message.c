/* Lines of JSON as a client's requests to a new store. Whatever they are, the store must answer
 * each, stop cleanly, and start again.
 *
 * Two keys stand for binary frames: "pieces": [[dataset, kind, size], ...] is the request's upload,
 * and "commit": [chunk, flags, dataset, rows, ...] makes it a commit. */
#include "base/hash.h"
#include "tests/sim/driver.h"

#include <assert.h>

static uint64_t number_at(const json_t *array, size_t at)
{
    return (uint64_t)json_integer_value(json_array_get(array, at));
}

static struct upload *send_pieces(struct disk *disk, struct store *store, const json_t *pieces)
{
    static const char zeros[128 * KIB];
    struct upload *upload = upload_new(store);
    for (size_t i = 0; i < json_array_size(pieces); i++) {
        const json_t *given = json_array_get(pieces, i);
        size_t size = MIN(MAX(number_at(given, 2), 1), sizeof zeros);
        struct piece piece = {(uint32_t)number_at(given, 0), number_at(given, 1) % 3,
                              XXH3_64bits(zeros, size)};
        driver_send(disk, store, upload, piece, zeros, size, SIZE_MAX);
    }
    return upload;
}

static struct commit commit_of(const json_t *numbers)
{
    struct commit commit = {.chunk = number_at(numbers, 0),
                            .flags = number_at(numbers, 1) % 4,
                            .part_count = (uint32_t)(json_array_size(numbers) / 2 - 1)};
    commit.parts = memory_zeroed((commit.part_count + 1) * sizeof *commit.parts);
    for (uint32_t i = 0; i < commit.part_count; i++)
        commit.parts[i] = (struct commit_part){(uint32_t)number_at(numbers, 2 + 2 * i),
                                               number_at(numbers, 3 + 2 * i)};
    return commit;
}

static void ask(struct disk *disk, struct store *store, json_t *message, uint64_t serial)
{
    json_t *welcome = driver_ask(disk, store, json_pack("{ss}", "op", "hello"));
    struct request request = {.serial = {1, serial, 0},
                              .epoch =
                                  (uint64_t)json_integer_value(json_object_get(welcome, "epoch"))};
    if (json_object_get(message, "pieces") != NULL)
        request.upload = send_pieces(disk, store, json_object_get(message, "pieces"));
    if (json_array_size(json_object_get(message, "commit")) >= 2)
        request.commit = commit_of(json_object_get(message, "commit"));
    else
        request.message = json_incref(message);
    driver_call(disk, store, &request);
    assert(store_failure(store) == NULL);
    request_clear(&request);
    json_decref(welcome);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct disk *disk = disk_new(1);
    disk->capacity = 64 * MIB / BLOCK;
    struct store *store;
    struct error err = {0};
    int failed = driver_open(disk, &store, &err);
    assert(!failed);
    uint64_t serial = 0;
    for (const uint8_t *end; (end = memchr(data, '\n', size)) != NULL;
         size -= (size_t)(end + 1 - data), data = end + 1) {
        json_t *message;
        if (frame_parse_message(data, (size_t)(end - data), &message, &err) == 0) {
            ask(disk, store, message, ++serial);
            json_decref(message);
        }
    }
    disk->capacity = DISK_CAPACITY;
    failed = driver_close(disk, store, &err) || driver_open(disk, &store, &err);
    assert(!failed);
    driver_abandon(disk, store);
    error_clear(&err);
    disk_free(disk);
    return 0;
}
