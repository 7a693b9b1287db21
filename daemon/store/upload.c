#include "daemon/store/upload.h"

#include "base/hash.h"
#include "base/workers.h"
#include "daemon/catalog/remedy.h"

#include <assert.h>
#include <pthread.h>

/* A small piece is written in parts of this size, so that its receiving and writing overlap. */
#define SMALLEST_WRITE (256 * KIB)
#define LARGEST_HELD_PIECE MIB
/* A large plain tile begins this far into its first block. A reader's large array begins 16 bytes
 * into a page, and AMD's Zen 3 copies at a fifth of its speed to a place that lies less than
 * 32 bytes further into its page than the source does. */
#define TILE_SKEW 64
#define SMALLEST_SKEWED_TILE (512 * KIB)
/* Enough for a chunk of 4 TiB in compressed tiles; it bounds the memory of the list itself. */
#define PIECE_LIMIT (UINT32_C(1) << 22)

struct upload {
    struct committer *committer;
    const struct resources *resources;
    VEC(struct stored_piece) pieces;
    uint64_t size, held_size;
    bool disk_was_busy; /* when it began */
    struct error error;

    /* The last piece's progress: the owner's. */
    uint32_t piece_size, received, written;
    uint32_t skew;   /* how far into a block its byte number `written` belongs */
    char *buffer;    /* of the pool. It holds the bytes that are received but not written, */
    char *remainder; /* or this does, after a yield */
    /* The blocks of earlier pieces that wait at the start of the buffer. Small tiles that are
     * neighbours on the disk share a write, since it is slow to take them one by one. */
    struct range waiting;
    XXH3_state_t *hash;

    pthread_mutex_t lock; /* for the rest */
    unsigned jobs;        /* in flight */
    bool submitted, discarded;
    bool seeks_room; /* a job is taking that for the last piece */
    struct error job_error;
};

struct upload_job {
    struct job job;
    struct upload *upload;
    char *buffer;
    uint64_t address;
    size_t size;
};

struct upload *upload_begin(struct committer *committer)
{
    assert(worker_is(WORKER_NONE));
    struct upload *upload = memory_zeroed(sizeof *upload);
    upload->committer = committer;
    upload->resources = committer_resources(committer);
    upload->disk_was_busy = pool_is_in_use(upload->resources->pool);
    pthread_mutex_init(&upload->lock, NULL);
    return upload;
}

void upload_note_submitted(struct upload *upload)
{
    if (upload == NULL)
        return;
    upload_yield(upload);
    pool_note_submitted(upload->resources->pool, upload->held_size);
    pthread_mutex_lock(&upload->lock);
    upload->submitted = true;
    pthread_mutex_unlock(&upload->lock);
}

bool upload_is_written(struct upload *upload)
{
    if (upload == NULL)
        return true;
    pthread_mutex_lock(&upload->lock);
    bool is_written = upload->jobs == 0;
    pthread_mutex_unlock(&upload->lock);
    return is_written;
}

void upload_free(struct upload *upload)
{
    if (upload == NULL)
        return;
    assert(upload->jobs == 0 && "I1: its space may be handed out again only after its writes");
    vec_foreach (piece, &upload->pieces) {
        free(piece->memory);
        if (piece->address != 0)
            room_return(upload->resources->room, block_floor(piece->address),
                        piece->address % BLOCK + piece->size);
    }
    pool_release(upload->resources->pool, upload->held_size, upload->submitted);
    if (upload->buffer != NULL)
        pool_return_buffer(upload->resources->pool, upload->buffer);
    pthread_mutex_destroy(&upload->lock);
    vec_free(&upload->pieces);
    error_clear(&upload->error);
    error_clear(&upload->job_error);
    free(upload->remainder);
    XXH3_freeState(upload->hash);
    free(upload);
}

struct stored_piece *upload_piece(const struct upload *upload, size_t index)
{
    return upload != NULL && index < upload->pieces.count ? &upload->pieces.items[index] : NULL;
}

uint64_t upload_size(const struct upload *upload)
{
    return upload != NULL ? upload->size : 0;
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

static void start_job(enum worker worker, struct upload_job wanted)
{
    struct upload *upload = wanted.upload;
    pthread_mutex_lock(&upload->lock);
    upload->jobs++;
    pthread_mutex_unlock(&upload->lock);
    work_queue_push(upload->resources->queue, worker, memory_copy(&wanted, sizeof wanted));
}

/* Once the lock is let go, another thread may free the upload. */
static void end_job(struct upload_job *job, struct error *err)
{
    struct upload *upload = job->upload;
    struct work_queue *queue = upload->resources->queue;
    free(job);
    pthread_mutex_lock(&upload->lock);
    if (err->code != ERROR_NONE && upload->job_error.code == ERROR_NONE)
        error_assign(&upload->job_error, err);
    bool idle = --upload->jobs == 0;
    bool abandoned = idle && upload->discarded;
    bool awaited = idle && upload->submitted;
    pthread_mutex_unlock(&upload->lock);
    error_clear(err);
    if (abandoned)
        upload_free(upload);
    if (awaited)
        work_queue_nudge_commit(queue);
}

static void run_nothing(struct job *started)
{
    end_job((struct upload_job *)started, &(struct error){0});
}

/* Its last job frees it, since giving room back may wait for whoever is at the disk. */
void upload_discard(struct upload *upload)
{
    struct upload_job last = {.job.run = run_nothing, .upload = upload};
    if (upload->buffer != NULL)
        pool_return_buffer(upload->resources->pool, upload->buffer);
    upload->buffer = NULL;
    pthread_mutex_lock(&upload->lock);
    assert(!upload->submitted);
    upload->discarded = true;
    upload->jobs++;
    pthread_mutex_unlock(&upload->lock);
    work_queue_push(upload->resources->queue, WORKER_WRITE, memory_copy(&last, sizeof last));
}

static void run_write(struct job *started)
{
    struct upload_job *job = (struct upload_job *)started;
    const struct resources *resources = job->upload->resources;
    assert(committer_is_writing(job->upload->committer));
    struct error err = {0};
    if (room_check(resources->room, WRITER_THREADS * POOL_BUFFER_SIZE + ROOM_MARGIN, &err) == 0 &&
        file_write(resources->data, job->buffer, job->size, job->address, &err) != 0 &&
        err.code != ERROR_NO_SPACE)
        failure_set(resources->failure, &err);
    pool_return_buffer(resources->pool, job->buffer);
    end_job(job, &err);
}

/* Where the buffer has the last piece's byte number `written`. */
static char *unwritten(const struct upload *upload)
{
    return upload->buffer + range_size(upload->waiting) + upload->skew;
}

/* Adds the next `size` unwritten bytes of the last piece to those that wait. */
static void seal(struct upload *upload, uint32_t size)
{
    uint64_t start = last_piece(upload)->address + upload->written;
    struct range blocks = {start - upload->skew, block_ceil(start + size)};
    memset(unwritten(upload) - upload->skew, 0, upload->skew);
    memset(unwritten(upload) + size, 0, blocks.stop - (start + size));
    if (range_size(upload->waiting) == 0)
        upload->waiting = (struct range){blocks.start, blocks.start};
    assert(upload->waiting.stop == blocks.start);
    upload->waiting.stop = blocks.stop;
    upload->skew = 0;
    upload->written += size;
}

/* Hands the buffer to a writer, for the blocks that wait. */
static void write_buffer(struct upload *upload)
{
    struct upload_job job = {.job.run = run_write,
                             .upload = upload,
                             .buffer = upload->buffer,
                             .address = upload->waiting.start,
                             .size = range_size(upload->waiting)};
    upload->buffer = NULL;
    upload->waiting = (struct range){0, 0};
    start_job(WORKER_WRITE, job);
}

static void run_begin_writing(struct job *started)
{
    struct upload_job *job = (struct upload_job *)started;
    struct waker *waker = job->upload->resources->waker;
    struct error err = {0};
    (void)committer_begin_writing(job->upload->committer, &err);
    end_job(job, &err);
    waker_wake(waker);
}

/* The manifest must say that the file is being written before it is. True once it does, or once
 * the upload has the reason why it cannot. */
static bool await_writing(struct upload *upload)
{
    if (committer_is_writing(upload->committer))
        return true;
    pthread_mutex_lock(&upload->lock);
    bool asked = upload->jobs > 0;
    bool refused = upload->job_error.code != ERROR_NONE;
    if (refused)
        error_assign(&upload->error, &upload->job_error);
    pthread_mutex_unlock(&upload->lock);
    if (!asked && !refused)
        start_job(WORKER_COMMIT,
                  (struct upload_job){.job.run = run_begin_writing, .upload = upload});
    return refused;
}

static void run_take_room(struct job *started)
{
    struct upload_job *job = (struct upload_job *)started;
    struct upload *upload = job->upload;
    const struct resources *resources = upload->resources;
    struct error err = {0};
    uint64_t address = 0;
    if (room_take(resources->room, job->size, &address, &err) == 0)
        last_piece(upload)->address = address + upload->skew;
    else
        error_assign(&upload->error, &err);
    error_clear(&err);
    pthread_mutex_lock(&upload->lock);
    upload->seeks_room = false;
    pthread_mutex_unlock(&upload->lock);
    end_job(job, &err);
    waker_wake(resources->waker);
}

/* Meanwhile the last piece and the error are the job's. */
static bool is_seeking_room(struct upload *upload)
{
    pthread_mutex_lock(&upload->lock);
    bool seeks_room = upload->seeks_room;
    pthread_mutex_unlock(&upload->lock);
    return seeks_room;
}

/* Gives the piece its place: in memory if it is small rows and there is room, and else on the disk.
 * False if it has to wait. */
static bool place_piece(struct upload *upload, struct stored_piece *piece)
{
    bool is_small = piece->label.kind == PIECE_ROWS && piece->size <= LARGEST_HELD_PIECE;
    enum hold hold = is_small ? pool_hold(upload->resources->pool, piece->size) : HOLD_REFUSED;
    if (hold == HOLD_GRANTED) {
        upload->held_size += piece->size;
        piece->memory = memory_resize(NULL, piece->size);
        return true;
    }
    if (hold == HOLD_LATER || !await_writing(upload))
        return false;
    if (upload->error.code != ERROR_NONE)
        return true;
    uint64_t size = upload->skew + (uint64_t)piece->size;
    uint64_t address = 0;
    if (room_take_at_once(upload->resources->room, size, &address)) {
        piece->address = address + upload->skew;
        return true;
    }
    upload->seeks_room = true; /* the owner never waits for the disk */
    start_job(WORKER_WRITE,
              (struct upload_job){.job.run = run_take_room, .upload = upload, .size = size});
    return false;
}

static bool take_buffer(struct upload *upload)
{
    upload->buffer = pool_take_buffer(upload->resources->pool);
    if (upload->buffer != NULL && upload->remainder != NULL) {
        memcpy(unwritten(upload), upload->remainder, upload->received - upload->written);
        free(upload->remainder);
        upload->remainder = NULL;
    }
    return upload->buffer != NULL;
}

/* How many bytes a buffer is to take before it is written. Small writes give an idle disk an early
 * start, and only hold up a busy one. */
static uint64_t write_size(const struct upload *upload)
{
    if (upload->disk_was_busy)
        return POOL_BUFFER_SIZE;
    uint64_t quarter = block_ceil(upload->size / 4 + TILE_SKEW);
    return MIN(MAX(quarter, SMALLEST_WRITE), POOL_BUFFER_SIZE);
}

void upload_begin_piece(struct upload *upload, const struct piece *piece, uint32_t size,
                        uint64_t hash)
{
    assert(size > 0 && (upload->buffer == NULL || range_size(upload->waiting) > 0));
    if (upload->error.code == ERROR_NONE && upload->pieces.count == PIECE_LIMIT)
        error_format(&upload->error, ERROR_LIMIT, "it is over the limit of %u pieces", PIECE_LIMIT);
    if (upload->error.code == ERROR_NONE && size > TILE_SIZE_LIMIT)
        error_format(&upload->error, ERROR_LIMIT, "a piece is over the limit of 2 GiB");
    if (upload->error.code == ERROR_NONE)
        vec_push(&upload->pieces, (struct stored_piece){*piece, size, hash, NULL, 0});
    upload->size += size;
    upload->piece_size = size;
    upload->received = upload->written = 0;
    upload->skew = piece->kind == PIECE_TILE && size >= SMALLEST_SKEWED_TILE ? TILE_SKEW : 0;
}

/* Where the last piece's share of the buffer ends. */
static uint32_t buffer_end(const struct upload *upload)
{
    return (uint32_t)MIN(upload->written + write_size(upload) - upload->skew, upload->piece_size);
}

/* Whether all of a piece that has its place can follow the blocks that wait. */
static bool can_join(const struct upload *upload, const struct stored_piece *piece)
{
    return piece->address == upload->waiting.stop + upload->skew &&
           range_size(upload->waiting) + upload->skew + piece->size <= write_size(upload);
}

bool upload_window(struct upload *upload, void **bytes, size_t *size)
{
    if (is_seeking_room(upload))
        return false;
    struct stored_piece *piece = upload->error.code == ERROR_NONE ? last_piece(upload) : NULL;
    if (piece != NULL && piece->memory == NULL && piece->address == 0 &&
        !place_piece(upload, piece))
        return false;
    if (range_size(upload->waiting) > 0 && (piece == NULL || !can_join(upload, piece)))
        write_buffer(upload);
    *size = upload->piece_size - upload->received;
    if (piece == NULL || upload->error.code != ERROR_NONE) {
        *bytes = pool_sink(upload->resources->pool);
        *size = MIN(*size, POOL_SINK_SIZE);
    } else if (piece->memory != NULL) {
        *bytes = piece->memory + upload->received;
    } else if (upload->buffer != NULL || take_buffer(upload)) {
        *bytes = unwritten(upload) + (upload->received - upload->written);
        *size = buffer_end(upload) - upload->received;
    } else {
        return false;
    }
    return true;
}

static void check_hash(struct upload *upload, uint64_t hash)
{
    if (hash == last_piece(upload)->hash)
        return;
    error_format(&upload->error, ERROR_REFUSED,
                 "its bytes do not match their checksum: they changed while they were sent, or "
                 "were damaged on the way");
    remedy_set(&upload->error, REMEDY_SEND_AGAIN);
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
    XXH3_64bits_update(upload->hash, unwritten(upload) + (start - upload->written), size);
    if (upload->received == buffer_end(upload)) {
        seal(upload, upload->received - upload->written);
        /* It waits only if another piece of this size would fit. */
        if (range_size(upload->waiting) + piece->size > write_size(upload))
            write_buffer(upload);
    }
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
    uint32_t left = MIN((upload->skew + filled) % (uint32_t)BLOCK, filled);
    if (left > 0)
        upload->remainder = memory_copy(unwritten(upload) + filled - left, left);
    if (filled > left) /* before that, the last piece may be a job's: see is_seeking_room */
        seal(upload, filled - left);
    write_buffer(upload);
}
