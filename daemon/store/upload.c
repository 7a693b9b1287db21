#include "daemon/store/pieces.h"

#include "daemon/store/state.h"

#include <assert.h>

#define BUFFER_SIZE MIB
/* A small piece is written in parts of this size, so that its receiving and writing overlap. */
#define SMALLEST_WRITE (256 * KIB)
#define LARGEST_HELD_PIECE MIB
/* Enough for a chunk of 4 TiB in compressed tiles; it bounds the memory of the list itself. */
#define PIECE_LIMIT (UINT32_C(1) << 22)

struct write_job {
    struct job job;
    struct upload *upload;
    char *bytes;
    uint64_t address;
    size_t size;
};

struct pool {
    VEC(struct write_job *) idle;
    char *arena;
    uint64_t made, most; /* buffers cut from it */
    uint64_t held_limit, held, held_by_submitted;
    bool starved;
    char sink[64 * KIB]; /* for the bytes of an upload that has failed */
};

struct pool *pool_new(uint64_t buffer_bytes, uint64_t held_bytes)
{
    struct pool *pool = memory_zeroed(sizeof *pool);
    pool->most = buffer_bytes / BUFFER_SIZE;
    pool->arena = memory_huge_pages(buffer_bytes);
    pool->held_limit = held_bytes;
    return pool;
}

void pool_free(struct pool *pool)
{
    vec_foreach (buffer, &pool->idle)
        free(*buffer);
    free(pool->arena);
    vec_free(&pool->idle);
    free(pool);
}

/* Unlocks the store after something went back to the pool. */
static void unlock_and_feed(struct store *store)
{
    bool starved = store->pool->starved;
    store->pool->starved = false;
    pthread_mutex_unlock(&store->lock);
    if (starved)
        store_wake(store);
}

struct upload *upload_new(struct store *store)
{
    struct upload *upload = memory_zeroed(sizeof *upload);
    upload->store = store;
    return upload;
}

void upload_note_submitted(struct upload *upload)
{
    if (upload == NULL)
        return;
    upload->submitted = true;
    upload->store->pool->held_by_submitted += upload->held_size;
}

void upload_free(struct upload *upload)
{
    if (upload == NULL)
        return;
    struct store *store = upload->store;
    vec_foreach (piece, &upload->pieces) {
        free(piece->memory);
        if (piece->address != 0)
            space_return(store->space, piece->address, piece->size);
    }
    pthread_mutex_lock(&store->lock);
    store->pool->held -= upload->held_size;
    store->pool->held_by_submitted -= upload->submitted ? upload->held_size : 0;
    if (upload->buffer != NULL)
        vec_push(&store->pool->idle, upload->buffer);
    unlock_and_feed(store);
    vec_free(&upload->pieces);
    error_clear(&upload->error);
    error_clear(&upload->job_error);
    free(upload->remainder);
    XXH3_freeState(upload->hash);
    free(upload);
}

void upload_discard(struct upload *upload)
{
    pthread_mutex_lock(&upload->store->lock);
    upload->discarded = true;
    bool idle = upload->jobs == 0;
    pthread_mutex_unlock(&upload->store->lock);
    if (idle)
        upload_free(upload);
}

static struct stored_piece *last_piece(const struct upload *upload)
{
    return &upload->pieces.items[upload->pieces.count - 1];
}

int upload_check(const struct upload *upload, struct error *err)
{
    if (upload == NULL)
        return 0;
    if (upload->job_error.code != ERROR_NONE)
        return error_copy(err, &upload->job_error);
    if (upload->error.code != ERROR_NONE)
        return error_copy(err, &upload->error);
    if (upload->pieces.count > 0 && upload->received < last_piece(upload)->size)
        return error_set(err, ERROR_PROTOCOL, "its last piece is incomplete");
    return 0;
}

static void start_job(struct upload *upload, enum store_lane lane, struct job *job)
{
    pthread_mutex_lock(&upload->store->lock);
    upload->jobs++;
    pthread_mutex_unlock(&upload->store->lock);
    lanes_push(upload->store, lane, job);
}

static void end_job(struct upload *upload, struct write_job *buffer, struct error *err)
{
    struct store *store = upload->store;
    pthread_mutex_lock(&store->lock);
    if (err->code != ERROR_NONE && upload->job_error.code == ERROR_NONE)
        error_format(&upload->job_error, err->code, "%s", err->message);
    if (buffer != NULL)
        vec_push(&store->pool->idle, buffer);
    bool idle = --upload->jobs == 0;
    bool abandoned = idle && upload->discarded;
    bool awaited = idle && upload->submitted;
    unlock_and_feed(store);
    error_clear(err);
    if (abandoned)
        upload_free(upload);
    if (awaited)
        pthread_cond_signal(&store->lanes[LANE_COMMIT].ready);
}

static void run_write(struct store *store, struct job *job)
{
    struct write_job *write = (struct write_job *)job;
    struct error err = {0};
    if (room_check(store, WRITER_THREADS * BUFFER_SIZE + ROOM_MARGIN, &err) == 0 &&
        file_write(&store->data, write->bytes, write->size, write->address, &err) != 0 &&
        err.code != ERROR_NO_SPACE)
        store_fail(store, &err);
    end_job(write->upload, write, &err);
}

/* Hands the buffer to a writer, for its first `size` bytes. */
static void write_buffer(struct upload *upload, uint32_t size)
{
    struct write_job *write = upload->buffer;
    upload->buffer = NULL;
    write->job.run = run_write;
    write->upload = upload;
    write->address = last_piece(upload)->address + upload->written;
    write->size = block_ceil(size);
    memset(write->bytes + size, 0, write->size - size);
    upload->written += size;
    start_job(upload, LANE_WRITE, &write->job);
}

static void run_begin_writing(struct store *store, struct job *job)
{
    struct error err = {0};
    (void)commit_begin_writing(store, &err);
    end_job(((struct write_job *)job)->upload, NULL, &err);
    free(job);
    store_wake(store);
}

/* The manifest must say that the file is being written before it is. */
static bool await_writing(struct upload *upload)
{
    struct store *store = upload->store;
    if (atomic_load(&store->writing))
        return true;
    pthread_mutex_lock(&store->lock);
    bool asked = upload->jobs > 0;
    bool refused = upload->job_error.code != ERROR_NONE;
    if (refused)
        error_format(&upload->error, upload->job_error.code, "%s", upload->job_error.message);
    pthread_mutex_unlock(&store->lock);
    if (!asked && !refused) {
        struct write_job job = {.job.run = run_begin_writing, .upload = upload};
        start_job(upload, LANE_COMMIT, memory_copy(&job, sizeof job));
    }
    return refused;
}

/* Gives the piece its place: in memory if it is small rows and there is room, and else on the disk.
 * Waits for memory only if commits will free some, so unfinished uploads cannot block each other.
 */
static bool place_piece(struct upload *upload, struct stored_piece *piece)
{
    struct store *store = upload->store;
    struct pool *pool = store->pool;
    if (piece->label.kind == PIECE_ROWS && piece->size <= LARGEST_HELD_PIECE) {
        pthread_mutex_lock(&store->lock);
        bool fits = pool->held + piece->size <= pool->held_limit;
        bool waits = !fits && pool->held_by_submitted >= pool->held_limit / 4;
        pool->held += fits ? piece->size : 0;
        pool->starved = pool->starved || waits;
        pthread_mutex_unlock(&store->lock);
        if (fits) {
            upload->held_size += piece->size;
            piece->memory = memory_resize(NULL, piece->size);
        }
        if (fits || waits)
            return fits;
    }
    if (!await_writing(upload))
        return false;
    uint64_t address = 0;
    if (upload->error.code == ERROR_NONE &&
        space_take(store->space, piece->size, &address, &upload->error) == 0)
        piece->address = address;
    return true;
}

static bool take_buffer(struct upload *upload)
{
    struct store *store = upload->store;
    struct pool *pool = store->pool;
    pthread_mutex_lock(&store->lock);

    if (pool->idle.count > 0)
        upload->buffer = pool->idle.items[--pool->idle.count];
    else if (pool->made < pool->most)
        upload->buffer =
            memory_copy(&(struct write_job){.bytes = pool->arena + pool->made++ * BUFFER_SIZE},
                        sizeof(struct write_job));
    else
        pool->starved = true;
    pthread_mutex_unlock(&store->lock);

    if (upload->buffer != NULL && upload->remainder != NULL) {
        memcpy(upload->buffer->bytes, upload->remainder, upload->received - upload->written);
        free(upload->remainder);
        upload->remainder = NULL;
    }
    return upload->buffer != NULL;
}

void upload_begin_piece(struct upload *upload, const struct piece *piece, uint32_t size,
                        uint64_t hash)
{
    assert(size > 0 && upload->buffer == NULL);
    if (upload->error.code == ERROR_NONE && upload->pieces.count == PIECE_LIMIT)
        error_format(&upload->error, ERROR_LIMIT, "it is over the limit of %u pieces", PIECE_LIMIT);
    if (upload->error.code == ERROR_NONE && size > TILE_SIZE_LIMIT)
        error_format(&upload->error, ERROR_LIMIT, "a piece is over the limit of 2 GiB");
    if (upload->error.code == ERROR_NONE)
        vec_push(&upload->pieces, (struct stored_piece){*piece, size, hash, NULL, 0});
    upload->size += size;
    upload->piece_size = size;
    upload->received = upload->written = 0;
}

/* Where the buffer that begins at `written` ends. */
static uint32_t buffer_end(const struct upload *upload)
{
    uint64_t step = MIN(MAX(block_ceil(upload->size / 4), SMALLEST_WRITE), BUFFER_SIZE);
    return (uint32_t)MIN(upload->written + step, upload->piece_size);
}

bool upload_window(struct upload *upload, void **bytes, size_t *size)
{
    struct stored_piece *piece = upload->error.code == ERROR_NONE ? last_piece(upload) : NULL;
    if (piece != NULL && piece->memory == NULL && piece->address == 0 &&
        !place_piece(upload, piece))
        return false;
    *size = upload->piece_size - upload->received;
    if (piece == NULL || upload->error.code != ERROR_NONE) {
        *bytes = upload->store->pool->sink;
        *size = MIN(*size, sizeof upload->store->pool->sink);
    } else if (piece->memory != NULL) {
        *bytes = piece->memory + upload->received;
    } else if (upload->buffer != NULL || take_buffer(upload)) {
        *bytes = upload->buffer->bytes + (upload->received - upload->written);
        *size = buffer_end(upload) - upload->received;
    } else {
        return false;
    }
    return true;
}

static void check_hash(struct upload *upload, uint64_t hash)
{
    if (hash != last_piece(upload)->hash)
        error_format(&upload->error, ERROR_REFUSED,
                     "its bytes do not match their checksum: they changed while they were sent, or "
                     "were damaged on the way. Send it again");
}

void upload_received(struct upload *upload, size_t size)
{
    uint32_t start = upload->received;
    upload->received += (uint32_t)size;
    if (upload->error.code != ERROR_NONE || size == 0)
        return;
    struct stored_piece *piece = last_piece(upload);
    bool whole = upload->received == piece->size;
    if (piece->memory != NULL) {
        if (whole)
            check_hash(upload, XXH3_64bits(piece->memory, piece->size));
        return;
    }
    /* Hashed now, while the bytes are in this core's cache. */
    if (upload->hash == NULL)
        upload->hash = hash_begin();
    XXH3_64bits_update(upload->hash, upload->buffer->bytes + (start - upload->written), size);
    if (upload->received == buffer_end(upload))
        write_buffer(upload, upload->received - upload->written);
    if (whole) {
        check_hash(upload, hash_end(upload->hash));
        upload->hash = NULL;
    }
}

void upload_yield(struct upload *upload)
{
    if (upload->buffer == NULL)
        return;
    uint32_t filled = upload->received - upload->written;
    uint32_t blocks = (uint32_t)block_floor(filled);
    upload->remainder = memory_copy(upload->buffer->bytes + blocks, filled - blocks);
    write_buffer(upload, blocks);
}
