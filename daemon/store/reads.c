#include "daemon/store/reads.h"

#include "base/text.h"
#include "base/workers.h"
#include "daemon/catalog/remedy.h"
#include "daemon/store/part.h"

#include <assert.h>

struct read_job {
    struct job job;
    struct committer *committer;
    struct dataset *excerpt;
    uint64_t pin;
    void *context;

    struct stored_bytes which;
    read_done *fetched;

    struct verdict verdict;
    verify_done *verified;
};

static void start_job(struct read_job job)
{
    assert(committer_group_size(job.committer) == 0 && "I2: it reads only what is durable");
    const struct resources *resources = committer_resources(job.committer);
    job.pin = committer_catalog(job.committer)->commit;
    room_pin(resources->room, job.pin);
    work_queue_push(resources->queue, WORKER_READ, memory_copy(&job, sizeof job));
}

static void free_job(struct read_job *job)
{
    dataset_destroy(job->excerpt);
    verdict_free(&job->verdict);
    free(job);
}

static int read_column(struct file *data, const struct dataset *excerpt, struct stored_bytes which,
                       char *into, struct error *err)
{
    struct column_reader reader = {.file = data, .dataset = excerpt};
    int result = 0;
    uint64_t size = 0;
    for (uint64_t done = 0; result == 0 && done < which.size; done += size) {
        const char *bytes = NULL;
        size = which.size - done;
        result = column_read(&reader, which.place, which.offset + done, &size, &bytes, err);
        if (result == 0)
            memcpy(into + done, bytes, size);
    }
    column_reader_free(&reader);
    return result;
}

static void run_fetch(struct job *started)
{
    struct read_job *job = (struct read_job *)started;
    const struct resources *resources = committer_resources(job->committer);
    struct stored_bytes which = job->which;
    struct error err = {0};
    char *bytes = memory_blocks(which.size);
    if (job->excerpt->schema->shared) {
        (void)read_column(resources->data, job->excerpt, which, bytes, &err);
    } else {
        const struct tile *tile = table_get(&job->excerpt->tiles, which.place);
        (void)file_read_any(resources->data, bytes, which.size, tile->address + which.offset, &err);
    }
    if (err.code != ERROR_NONE) {
        err.code = ERROR_CORRUPT;
        error_suffix(&err, "That affects chunks of \"%s\"", job->excerpt->schema->name);
        remedy_set(&err, REMEDY_FIND_BAD_CHUNKS);
    }
    room_unpin(resources->room, job->pin);
    job->fetched(job->context, bytes, &err);
    free_job(job);
}

/* The numbers of the tiles that a read needs, `columns` apart. */
static int tiles_to_read(const struct dataset *dataset, struct stored_bytes which,
                         struct range *numbers, struct error *err)
{
    const struct schema *schema = dataset->schema;
    if (which.size > READ_LIMIT)
        return error_set(err, ERROR_LIMIT, "a read is over the limit of %s",
                         text_size(READ_LIMIT).text);
    uint64_t end = which.offset + which.size;
    const struct tile *tile = table_get(&dataset->tiles, which.place);
    if (schema->shared && which.place < schema->columns &&
        end <= schema_row_limit(schema) * schema->row_size)
        *numbers = (struct range){which.offset / schema->tile_size * schema->columns + which.place,
                                  divide_up(end, schema->tile_size) * schema->columns};
    else if (!schema->shared && tile != NULL && end <= tile->size)
        *numbers = (struct range){which.place, which.place + 1};
    else
        return error_set(err, ERROR_INCOMPLETE,
                         "those bytes of \"%s\" are not stored, or no longer", schema->name);
    return 0;
}

int reads_fetch(struct committer *committer, const struct dataset *dataset,
                struct stored_bytes which, read_done *done, void *context, struct error *err)
{
    struct range numbers;
    if (tiles_to_read(dataset, which, &numbers, err) != 0 ||
        committer_write_tiles(committer, err) != 0)
        return -1;
    struct dataset *excerpt = dataset_new(dataset->id, schema_retain(dataset->schema));
    for (uint64_t number = numbers.start; number < numbers.stop;
         number += dataset->schema->columns) {
        const struct tile *tile = table_get(&dataset->tiles, number);
        if (tile != NULL)
            table_set(&excerpt->tiles, number, tile);
    }
    start_job((struct read_job){.job.run = run_fetch,
                                .committer = committer,
                                .excerpt = excerpt,
                                .context = context,
                                .which = which,
                                .fetched = done});
    return 0;
}

/* Commits the first checksums of a chunk, unless it has been replaced meanwhile. */
static bool keep_checksums(struct committer *committer, const struct dataset *excerpt,
                           uint64_t chunk)
{
    const struct dataset *dataset = catalog_dataset(committer_catalog(committer), excerpt->id);
    const struct slot *now = dataset != NULL ? dataset_chunk(dataset, chunk) : NULL;
    const struct slot *summed = table_get(&excerpt->slots, chunk);
    if (now == NULL || (now->flags & SLOT_UNCHECKED) == 0 ||
        !committer_try_prepare(committer, part_record_size(dataset->schema, summed)))
        return false;
    committer_begin_commit(committer);
    committer_add(committer, (struct record){RECORD_CHUNK, dataset->id, chunk, .slot = *summed});
    struct range numbers = schema_tiles(dataset->schema, slot_rows(summed));
    const struct tile *tile;
    if (!dataset->schema->shared)
        table_foreach (tile, number, &excerpt->tiles, numbers.start, numbers.stop)
            committer_add(committer,
                          (struct record){RECORD_TILE, dataset->id, number, .tile = *tile});
    committer_end_commit(committer);
    return true;
}

static void end_verify(struct job *started)
{
    struct read_job *job = (struct read_job *)started;
    uint64_t summed = 0;
    vec_foreach (chunks, &job->verdict.summed)
        for (uint64_t chunk = chunks->start; chunk < chunks->stop; chunk++)
            summed += keep_checksums(job->committer, job->excerpt, chunk);
    job->verified(job->context, &job->verdict, job->pin, summed);
    free_job(job);
}

static void run_verify(struct job *started)
{
    struct read_job *job = (struct read_job *)started;
    const struct resources *resources = committer_resources(job->committer);
    const struct slot *slot;
    table_foreach (slot, chunk, &job->excerpt->slots, 0, UINT64_MAX)
        if (slot->shelf != 0)
            table_remove(&job->excerpt->slots, chunk);
    check_chunks(resources->data, job->excerpt, (struct range){0, UINT64_MAX}, &job->verdict);
    room_unpin(resources->room, job->pin);
    started->run = end_verify;
    work_queue_push(resources->queue, WORKER_COMMIT, started);
}

void reads_verify(struct committer *committer, const struct dataset *dataset, struct range chunks,
                  verify_done *done, void *context)
{
    struct error ignored = {0}; /* it fails the store, which is then the answer */
    (void)committer_write_tiles(committer, &ignored);
    error_clear(&ignored);
    start_job((struct read_job){.job.run = run_verify,
                                .committer = committer,
                                .excerpt = dataset_excerpt(dataset, chunks),
                                .context = context,
                                .verified = done});
}
