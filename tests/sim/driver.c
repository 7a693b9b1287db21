#include "tests/sim/driver.h"

#include "base/hash.h"

#include <assert.h>

static void ignore_wake(void *context)
{
    (void)context;
}

int driver_open(struct disk *disk, struct store **store, struct error *err)
{
    struct store_options options = {
        .path = DISK_STORE, .io = &disk->io, .create = true, .compaction_floor = 5000};
    disk->calls = 0;
    if (api_open(&options, NULL, store, err) != 0)
        return -1;
    store_set_waker(*store, ignore_wake, NULL);
    return 0;
}

int driver_close(struct disk *disk, struct store *store, struct error *err)
{
    struct link finished;
    list_init(&finished);
    disk->calls = 0;
    int result = api_close(store, &finished, err);
    assert(list_empty(&finished));
    return result;
}

void driver_abandon(struct disk *disk, struct store *store)
{
    struct error err = {0};
    disk->dead = true;
    disk->calls = 0;
    (void)api_close(store, NULL, &err);
    error_clear(&err);
}

bool driver_step_worker(struct disk *disk, struct store *store, enum worker worker)
{
    disk->calls = 0;
    bool worked = store_step(store, worker);
    if (worked && !disk->forged)
        store_audit(store);
    return worked;
}

bool driver_step(struct disk *disk, struct store *store)
{
    bool worked = false;
    for (enum worker worker = 0; worker < WORKER_KINDS; worker++)
        worked |= driver_step_worker(disk, store, worker);
    return worked;
}

void driver_call(struct disk *disk, struct store *store, struct request *request)
{
    struct link finished;
    list_init(&finished);
    api_submit(store, request);
    for (unsigned idle = 0, steps = 0; api_next(&finished) == NULL; steps++) {
        assert(steps < 1000 && "the request is never answered");
        if (!driver_step(disk, store))
            disk->clock += ++idle;
        api_collect(store, &finished);
    }
}

json_t *driver_ask(struct disk *disk, struct store *store, json_t *message)
{
    struct request request = {.message = message};
    driver_call(disk, store, &request);
    json_t *reply = request_reply_json(&request);
    request_clear(&request);
    return reply;
}

void driver_send(struct disk *disk, struct store *store, struct upload *upload, struct piece piece,
                 const void *bytes, size_t size, size_t stride)
{
    upload_begin_piece(upload, &piece, (uint32_t)size, XXH3_64bits(bytes, size));
    for (size_t done = 0, room; done < size; done += room) {
        void *window;
        while (!upload_window(upload, &window, &room)) {
            bool worked = driver_step(disk, store);
            assert(worked && "the upload never gets a buffer");
        }
        room = MIN(room, stride);
        memcpy(window, (const char *)bytes + done, room);
        upload_received(upload, room);
        if (room == stride && done + room < size)
            upload_yield(upload);
    }
}
