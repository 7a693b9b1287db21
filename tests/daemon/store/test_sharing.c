/* Two stores on one set of real threads and one pool. Each is judged by `verify` after a restart.
 */
#include "base/hash.h"
#include "base/text.h"
#include "daemon/api/api.h"

#include <errno.h>
#include <semaphore.h>
#include <setjmp.h>
#include <signal.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <time.h>
#include <unistd.h>

#include <cmocka.h>

#define PATIENCE_SECONDS 60
#define CHUNK_SIZE (2 * MIB)

struct subject {
    struct io io; /* first, so that a call finds its subject */
    atomic_bool fails_syncs;
    char *path;
    struct store *store;
    sem_t woken;
    uint32_t dataset;
};

static struct {
    char *folder;
    struct workers *workers;
    struct pool *pool;
    struct subject a, b;
} world;

static int sync_or_fail(struct io *io, int fd)
{
    return ((struct subject *)io)->fails_syncs ? -EIO : io_system()->sync(io, fd);
}

static void wake(void *semaphore)
{
    sem_post(semaphore);
}

static void await(sem_t *semaphore)
{
    struct timespec deadline = {.tv_sec = time(NULL) + PATIENCE_SECONDS};
    while (sem_timedwait(semaphore, &deadline) != 0)
        assert_int_equal(errno, EINTR);
}

/* Waits for the one request that is outstanding. */
static void collect(struct subject *subject)
{
    struct link finished;
    list_init(&finished);
    while (api_next(&finished) == NULL) {
        await(&subject->woken);
        api_collect(subject->store, &finished);
    }
}

/* Takes over the message, and gives the reply. */
static json_t *ask(struct subject *subject, json_t *message)
{
    struct request request = {.message = message};
    api_submit(subject->store, &request);
    collect(subject);
    assert_int_equal(request.error.code, ERROR_NONE);
    json_t *reply = request_reply_json(&request);
    request_clear(&request);
    return reply;
}

static void open_store(struct subject *subject)
{
    struct store_options options = {.path = subject->path,
                                    .io = &subject->io,
                                    .create = true,
                                    .workers = world.workers,
                                    .pool = world.pool};
    assert_int_equal(api_open(&options, NULL, &subject->store, &(struct error){0}), 0);
    store_set_waker(subject->store, wake, &subject->woken);
    json_t *reply = ask(subject, json_pack("{ss s[{ss ss s[nI]}]}", "op", "define", "datasets",
                                           "name", "x", "type", "|u1", "shape", CHUNK_SIZE));
    json_t *description = json_array_get(json_object_get(reply, "datasets"), 0);
    subject->dataset = (uint32_t)json_integer_value(json_object_get(description, "id"));
    json_decref(reply);
}

static enum error_code close_store(struct subject *subject)
{
    struct error err = {0};
    (void)api_close(subject->store, NULL, &err);
    subject->store = NULL;
    enum error_code code = err.code;
    error_clear(&err);
    return code;
}

/* An upload of one chunk, whose bytes are all its number plus one. */
static struct upload *begin_chunk(struct subject *subject, int chunk)
{
    char *bytes = memset(memory_resize(NULL, CHUNK_SIZE), chunk + 1, CHUNK_SIZE);
    struct upload *upload = upload_new(subject->store);
    upload_begin_piece(upload, &(struct piece){subject->dataset, PIECE_TILE, 0}, CHUNK_SIZE,
                       XXH3_64bits(bytes, CHUNK_SIZE));
    free(bytes);
    return upload;
}

static void *await_window(struct subject *subject, struct upload *upload, size_t *size)
{
    void *window;
    while (!upload_window(upload, &window, size))
        await(&subject->woken);
    return window;
}

static void submit_chunk(struct subject *subject, struct upload *upload, int chunk,
                         struct request *request)
{
    for (size_t done = 0, size; done < CHUNK_SIZE; done += size) {
        void *window = await_window(subject, upload, &size);
        memset(window, chunk + 1, size);
        upload_received(upload, size);
    }
    struct commit_part part = {subject->dataset, 1};
    *request = (struct request){.commit = {.chunk = (uint64_t)chunk,
                                           .part_count = 1,
                                           .parts = memory_copy(&part, sizeof part)},
                                .upload = upload};
    api_submit(subject->store, request);
}

static enum error_code outcome(struct subject *subject, struct request *request)
{
    collect(subject);
    enum error_code code = request->error.code;
    request_clear(request);
    return code;
}

static enum error_code put(struct subject *subject, int chunk)
{
    struct request request;
    submit_chunk(subject, begin_chunk(subject, chunk), chunk, &request);
    return outcome(subject, &request);
}

/* Starts the store again, and has it read back its chunks. */
static void expect_chunks(struct subject *subject, int count)
{
    if (subject->store != NULL)
        assert_int_equal(close_store(subject), ERROR_NONE);
    open_store(subject);
    json_t *reply = ask(subject, json_pack("{ss si si si}", "op", "verify", "dataset",
                                           subject->dataset, "chunk", 0, "count", count));
    assert_int_equal(json_integer_value(json_object_get(reply, "bytes")),
                     (size_t)count * CHUNK_SIZE);
    assert_true(json_is_array(json_object_get(reply, "bad")));
    assert_int_equal(json_array_size(json_object_get(reply, "bad")), 0);
    json_decref(reply);
}

static void subject_begin(struct subject *subject, const char *name)
{
    *subject =
        (struct subject){.io = *io_system(), .path = text_format("%s/%s", world.folder, name)};
    subject->io.sync = sync_or_fail;
    sem_init(&subject->woken, 0, 0);
    open_store(subject);
}

static void subject_end(struct subject *subject)
{
    if (subject->store != NULL)
        close_store(subject);
    char *manifest = text_format("%s.manifest", subject->path);
    unlink(manifest);
    unlink(subject->path);
    free(manifest);
    free(subject->path);
    sem_destroy(&subject->woken);
}

static int begin(void **state)
{
    (void)state;
    world.folder = memory_string("test_sharing.XXXXXX");
    assert_non_null(mkdtemp(world.folder));
    world.workers = workers_new();
    world.pool = pool_new(MINIMUM_MEMORY);
    assert_int_equal(workers_start(world.workers, &(struct error){0}), 0);
    subject_begin(&world.a, "a.h5");
    subject_begin(&world.b, "b.h5");
    return 0;
}

static int end(void **state)
{
    (void)state;
    subject_end(&world.a);
    subject_end(&world.b);
    workers_free(world.workers);
    pool_free(world.pool);
    int result = rmdir(world.folder);
    free(world.folder);
    return result;
}

static void two_stores_commit_side_by_side(void **state)
{
    (void)state;
    for (int chunk = 0; chunk < 8; chunk++) {
        struct request first;
        struct request second;
        submit_chunk(&world.a, begin_chunk(&world.a, chunk), chunk, &first);
        submit_chunk(&world.b, begin_chunk(&world.b, chunk), chunk, &second);
        assert_int_equal(outcome(&world.a, &first), ERROR_NONE);
        assert_int_equal(outcome(&world.b, &second), ERROR_NONE);
    }
    expect_chunks(&world.a, 8);
    expect_chunks(&world.b, 8);
}

static void a_store_that_closes_amid_its_writes_leaves_the_other_served(void **state)
{
    (void)state;
    struct request closing;
    struct request staying;
    submit_chunk(&world.b, begin_chunk(&world.b, 0), 0, &staying);
    submit_chunk(&world.a, begin_chunk(&world.a, 0), 0, &closing);
    assert_int_equal(close_store(&world.a), ERROR_NONE);
    assert_int_equal(closing.error.code, ERROR_NONE);
    request_clear(&closing);
    assert_int_equal(outcome(&world.b, &staying), ERROR_NONE);
    assert_int_equal(put(&world.b, 1), ERROR_NONE);
    expect_chunks(&world.a, 1);
    expect_chunks(&world.b, 2);
}

static void a_store_that_fails_leaves_the_other_served(void **state)
{
    (void)state;
    assert_int_equal(put(&world.a, 0), ERROR_NONE);
    world.a.fails_syncs = true;
    for (int chunk = 0; chunk < 4; chunk++) { /* more than the pool holds */
        assert_int_equal(put(&world.a, chunk + 1), ERROR_STORAGE);
        assert_int_equal(put(&world.b, chunk), ERROR_NONE);
    }
    assert_int_equal(close_store(&world.a), ERROR_STORAGE);
    assert_int_equal(put(&world.b, 4), ERROR_NONE);
    world.a.fails_syncs = false;
    expect_chunks(&world.a, 1);
    expect_chunks(&world.b, 5);
}

static void a_buffer_that_one_store_returns_wakes_the_other(void **state)
{
    (void)state;
    struct upload *holders[MINIMUM_MEMORY / 2 / POOL_BUFFER_SIZE];
    size_t size;
    for (size_t i = 0; i < COUNT_OF(holders); i++) {
        holders[i] = begin_chunk(&world.a, 0);
        await_window(&world.a, holders[i], &size);
    }
    /* After a restart it has nothing to publish, so nothing else will wake it. */
    assert_int_equal(close_store(&world.b), ERROR_NONE);
    while (sem_trywait(&world.b.woken) == 0)
        continue;
    open_store(&world.b);
    struct upload *starved = begin_chunk(&world.b, 0);
    assert_false(upload_window(starved, &(void *){0}, &size));
    await(&world.b.woken); /* it has begun writing */
    assert_false(upload_window(starved, &(void *){0}, &size));

    for (size_t i = 0; i < COUNT_OF(holders); i++)
        upload_discard(holders[i]);
    await(&world.b.woken);
    struct request request;
    submit_chunk(&world.b, starved, 0, &request);
    assert_int_equal(outcome(&world.b, &request), ERROR_NONE);
}

static void the_stores_divide_the_memory_for_tiles(void **state)
{
    (void)state;
    assert_int_equal(pool_tile_share(world.pool), MINIMUM_MEMORY / 8);
    assert_int_equal(close_store(&world.a), ERROR_NONE);
    assert_int_equal(pool_tile_share(world.pool), MINIMUM_MEMORY / 4);
}

struct plain_job {
    struct job job;
    sem_t *done;
};

static void run_plain_job(struct job *job)
{
    sem_post(((struct plain_job *)job)->done);
}

static void a_queue_without_a_store_has_its_jobs_run_by_every_worker(void **state)
{
    (void)state;
    sem_t done;
    sem_init(&done, 0, 0);
    struct work_queue *queue = work_queue_new(world.workers);
    struct plain_job jobs[WORKER_KINDS];
    work_queue_attach(queue);
    for (enum worker worker = 0; worker < WORKER_KINDS; worker++) {
        jobs[worker] = (struct plain_job){.job.run = run_plain_job, .done = &done};
        work_queue_push(queue, worker, &jobs[worker].job);
        await(&done);
    }
    work_queue_detach(queue);
    free(queue);
    sem_destroy(&done);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, begin, end)

int main(void)
{
    signal(SIGIO, SIG_IGN);
    const struct CMUnitTest tests[] = {
        TEST(two_stores_commit_side_by_side),
        TEST(a_store_that_closes_amid_its_writes_leaves_the_other_served),
        TEST(a_store_that_fails_leaves_the_other_served),
        TEST(a_buffer_that_one_store_returns_wakes_the_other),
        TEST(the_stores_divide_the_memory_for_tiles),
        TEST(a_queue_without_a_store_has_its_jobs_run_by_every_worker),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
