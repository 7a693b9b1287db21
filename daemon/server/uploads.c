/* The uploads that a connection has begun, and the sharing of the store's buffers among them. */
#include "daemon/server/state.h"

#include "daemon/store/upload.h"

#define UPLOAD_LIMIT 1024
/* Above this many in the whole daemon, a connection may have only a few. */
#define ALL_UPLOADS_LIMIT 16384
#define FEW_UPLOADS 4
/* How long an upload may sit on a half-filled buffer while others wait for one. */
#define HOLD_MILLISECONDS 10

/* The position after that of the upload, or 0. The latest is the likeliest. */
static size_t find(const struct connection *connection, uint64_t id)
{
    size_t after = connection->uploads.count;
    while (after > 0 && connection->uploads.items[after - 1]->id != id)
        after--;
    return after;
}

struct open_upload *uploads_open(struct connection *connection, uint64_t id, struct error *err)
{
    struct server *server = connection->server;
    size_t after = find(connection, id);
    if (after > 0)
        return connection->uploads.items[after - 1];
    size_t limit = server->upload_count < ALL_UPLOADS_LIMIT ? UPLOAD_LIMIT : FEW_UPLOADS;
    if (connection->uploads.count >= limit) {
        error_format(err, ERROR_LIMIT,
                     "too many chunks are being sent at once: the limit is %d for a connection "
                     "and %d for the daemon",
                     UPLOAD_LIMIT, ALL_UPLOADS_LIMIT);
        return NULL;
    }
    struct open_upload *open = memory_zeroed(sizeof *open);
    open->id = id;
    open->upload = upload_new(server->store);
    list_init(&open->holding);
    vec_push(&connection->uploads, open);
    server->upload_count++;
    return open;
}

static void on_yield(uv_timer_t *timer)
{
    struct server *server = timer->data;
    double too_early = clock_now() - HOLD_MILLISECONDS / 1e3;
    while (server->store != NULL && !list_empty(&server->holders)) {
        struct open_upload *open = MEMBER_OF(server->holders.next, struct open_upload, holding);
        if (open->held_since > too_early)
            break;
        list_leave(&open->holding);
        upload_yield(open->upload);
    }
    server->changed = true; /* whoever still finds no buffer starts the timer again */
}

bool uploads_window(struct connection *connection, void **bytes, size_t *size)
{
    struct server *server = connection->server;
    if (upload_window(connection->intake.upload->upload, bytes, size))
        return true;
    if (!uv_is_active((uv_handle_t *)&server->yield))
        uv_timer_start(&server->yield, on_yield, HOLD_MILLISECONDS, 0);
    return false;
}

void uploads_received(struct connection *connection, size_t size, size_t window)
{
    struct open_upload *open = connection->intake.upload;
    if (size > 0)
        upload_received(open->upload, size);
    open->bytes += size;
    connection->intake.left -= (uint32_t)size;
    /* A trickle of bytes does not renew the hold, or it could last for ever. */
    if (size == window || list_empty(&open->holding)) {
        open->held_since = connection->heard;
        list_append(&connection->server->holders, &open->holding);
    }
}

struct upload *uploads_take(struct connection *connection, uint64_t id, uint64_t *bytes)
{
    size_t after = find(connection, id);
    if (after == 0)
        return NULL;
    struct open_upload *open = connection->uploads.items[after - 1];
    struct upload *upload = open->upload;
    *bytes = open->bytes;
    vec_erase(&connection->uploads, after - 1, 1);
    connection->server->upload_count--;
    list_leave(&open->holding);
    free(open);
    return upload;
}

void uploads_discard(struct connection *connection, uint64_t id)
{
    uint64_t bytes = 0;
    struct upload *upload = uploads_take(connection, id, &bytes);
    if (upload != NULL)
        upload_discard(upload);
    connection->server->changed = true;
}

void uploads_discard_all(struct connection *connection)
{
    while (connection->uploads.count > 0)
        uploads_discard(connection, connection->uploads.items[connection->uploads.count - 1]->id);
    vec_free(&connection->uploads);
}
