#include "daemon/server/uploads.h"

#include "base/list.h"

#define UPLOAD_LIMIT 1024
/* The limit while the daemon as a whole has too many. */
#define FEW_UPLOADS 4
/* How long an upload may sit on a half-filled buffer while others wait for one. */
#define HOLD_MILLISECONDS 10

struct open_upload {
    uint64_t id, bytes;
    struct upload *upload;
    struct link holding; /* in pool->holders while it may have a buffer of the store's */
    uint64_t held_since; /* in the milliseconds of uv_now */
};

struct upload_pool {
    struct budget *budget;
    struct link holders; /* longest first */
    uv_timer_t yield;
};

struct uploads {
    struct upload_pool *pool;
    struct store *store;
    VEC(struct open_upload *) open;
    struct open_upload *current; /* that of the piece which is arriving */
};

struct upload_pool *upload_pool_new(uv_loop_t *loop, struct budget *budget)
{
    struct upload_pool *pool = memory_zeroed(sizeof *pool);
    *pool = (struct upload_pool){.budget = budget, .yield.data = pool};
    list_init(&pool->holders);
    uv_timer_init(loop, &pool->yield);
    return pool;
}

struct uploads *uploads_new(struct upload_pool *pool, struct store *store)
{
    return memory_copy(&(struct uploads){.pool = pool, .store = store}, sizeof(struct uploads));
}

void uploads_free(struct uploads *uploads)
{
    while (uploads_any(uploads))
        uploads_discard(uploads, uploads->open.items[uploads->open.count - 1]->id);
    vec_free(&uploads->open);
    free(uploads);
}

bool uploads_any(const struct uploads *uploads)
{
    return uploads->open.count > 0;
}

/* The position after that of the upload, or 0. The latest is the likeliest. */
static size_t find(const struct uploads *uploads, uint64_t id)
{
    size_t after = uploads->open.count;
    while (after > 0 && uploads->open.items[after - 1]->id != id)
        after--;
    return after;
}

static struct open_upload *find_or_open(struct uploads *uploads, uint64_t id)
{
    struct upload_pool *pool = uploads->pool;
    size_t after = find(uploads, id);
    if (after > 0)
        return uploads->open.items[after - 1];
    size_t limit = budget_is_full(pool->budget, ACCOUNT_UPLOADS) ? FEW_UPLOADS : UPLOAD_LIMIT;
    if (uploads->open.count >= limit)
        return NULL;
    struct open_upload *open = memory_zeroed(sizeof *open);
    *open = (struct open_upload){.id = id, .upload = upload_new(uploads->store)};
    list_init(&open->holding);
    vec_push(&uploads->open, open);
    budget_take(pool->budget, ACCOUNT_UPLOADS, 1);
    return open;
}

int uploads_begin_piece(struct uploads *uploads, const struct frame *frame,
                        const struct piece *piece, struct error *err)
{
    assert(loop_is_this_thread());
    uploads->current = find_or_open(uploads, frame->id);
    if (uploads->current == NULL)
        return error_set(err, ERROR_LIMIT,
                         "too many chunks are being sent at once: the limit is %d for a connection "
                         "and %d for the daemon",
                         UPLOAD_LIMIT, ALL_UPLOADS_LIMIT);
    upload_begin_piece(uploads->current->upload, piece, frame->payload_size, frame->payload_hash);
    return 0;
}

static void on_yield(uv_timer_t *timer)
{
    struct upload_pool *pool = timer->data;
    while (!list_empty(&pool->holders)) {
        struct open_upload *open = MEMBER_OF(pool->holders.next, struct open_upload, holding);
        if (uv_now(timer->loop) - open->held_since < HOLD_MILLISECONDS)
            break;
        list_leave(&open->holding);
        upload_yield(open->upload);
    }
    budget_note_room(pool->budget); /* whoever still finds no buffer starts the timer again */
}

bool uploads_window(struct uploads *uploads, void **bytes, size_t *size)
{
    if (upload_window(uploads->current->upload, bytes, size))
        return true;
    if (!uv_is_active((uv_handle_t *)&uploads->pool->yield))
        uv_timer_start(&uploads->pool->yield, on_yield, HOLD_MILLISECONDS, 0);
    return false;
}

void uploads_received(struct uploads *uploads, size_t size, size_t window)
{
    assert(size <= window);
    struct open_upload *open = uploads->current;
    if (size > 0)
        upload_received(open->upload, size);
    open->bytes += size;
    /* A trickle of bytes does not renew the hold, or it could last for ever. */
    if (size == window || list_empty(&open->holding)) {
        open->held_since = uv_now(uploads->pool->yield.loop);
        list_append(&uploads->pool->holders, &open->holding);
    }
}

struct upload *uploads_take(struct uploads *uploads, uint64_t id, uint64_t *bytes)
{
    size_t after = find(uploads, id);
    if (after == 0)
        return NULL;
    struct open_upload *open = uploads->open.items[after - 1];
    struct upload *upload = open->upload;
    *bytes = open->bytes;
    vec_erase(&uploads->open, after - 1, 1);
    budget_release(uploads->pool->budget, ACCOUNT_UPLOADS, 1);
    list_leave(&open->holding);
    free(open);
    return upload;
}

void uploads_discard(struct uploads *uploads, uint64_t id)
{
    uint64_t bytes = 0;
    struct upload *upload = uploads_take(uploads, id, &bytes);
    if (upload != NULL)
        upload_discard(upload);
    budget_note_room(uploads->pool->budget);
}
