#include "tests/sim/judge.h"

#include "tests/sim/tally.h"

#include <assert.h>
#include <hdf5.h>
#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>
#include <zstd.h>

#define ZSTD_FILTER 32015

struct verdict {
    uint64_t file_hash;
    struct view view;
};

struct judge {
    const struct plan *plan;
    char path[32]; /* of a real file that mirrors the simulated one */
    int fd;
    struct content mirrored;
    VEC(uint32_t) found, expected;
    struct verdict verdicts[1024]; /* many crash states differ only in their manifests */
};

/* What the zstd plugin does for a reader. */
static size_t decode_zstd(unsigned flags, size_t count, const unsigned parameters[], size_t size,
                          size_t *capacity, void **bytes)
{
    (void)flags, (void)count, (void)parameters;
    unsigned long long plain_size = ZSTD_getFrameContentSize(*bytes, size);
    if (plain_size > GIB)
        return 0;
    void *plain = H5allocate_memory(plain_size, false);
    size_t done = ZSTD_decompress(plain, plain_size, *bytes, size);
    H5free_memory(*bytes);
    *bytes = plain;
    *capacity = plain_size;
    return ZSTD_isError(done) ? 0 : done;
}

struct judge *judge_new(const struct plan *plan)
{
    struct judge *judge = memory_zeroed(sizeof *judge);
    judge->plan = plan;
    (void)snprintf(judge->path, sizeof judge->path, "/tmp/h5writerd-judge-XXXXXX");
    judge->fd = mkstemp(judge->path);
    assert(judge->fd >= 0);
    return judge;
}

void judge_free(struct judge *judge)
{
    unlink(judge->path);
    close(judge->fd);
    content_free(&judge->mirrored);
    vec_free(&judge->found);
    vec_free(&judge->expected);
    free(judge);
}

static void mirror(struct judge *judge, const struct content *file)
{
    uint64_t count = MAX(file->blocks.count, judge->mirrored.blocks.count);
    for (uint64_t number = 0; number < count; number++) {
        if (content_block_hash(file, number) == content_block_hash(&judge->mirrored, number))
            continue;
        char block[BLOCK];
        content_read(file, block, BLOCK, number * BLOCK);
        ssize_t written = pwrite(judge->fd, block, BLOCK, (off_t)(number * BLOCK));
        assert(written == BLOCK);
    }
    int failed = ftruncate(judge->fd, (off_t)file->length);
    assert(!failed);
    content_free(&judge->mirrored);
    judge->mirrored = content_copy(file);
}

static size_t count_of_space(hid_t space)
{
    hssize_t count = H5Sget_simple_extent_npoints(space);
    H5Sclose(space);
    return (size_t)MAX(count, 0);
}

/* Both read into `found`, in 32-bit elements whatever the stored type. */
static int read_dataset(struct judge *judge, hid_t dataset, hid_t type, struct error *err)
{
    size_t count = count_of_space(H5Dget_space(dataset));
    judge->found.count = 0;
    vec_reserve(&judge->found, count + 1);
    judge->found.count = count;
    if (H5Dread(dataset, type, H5S_ALL, H5S_ALL, H5P_DEFAULT, judge->found.items) < 0)
        return error_set(err, ERROR_CORRUPT, "libhdf5 cannot read it");
    return 0;
}

static int read_attribute(struct judge *judge, hid_t owner, const char *name, struct error *err)
{
    judge->found.count = 0;
    if (H5Aexists(owner, name) == 0)
        return 0;
    hid_t attribute = H5Aopen(owner, name, H5P_DEFAULT);
    size_t count = count_of_space(H5Aget_space(attribute));
    vec_reserve(&judge->found, count + 1);
    judge->found.count = count;
    herr_t failed = H5Aread(attribute, H5T_NATIVE_UINT32, judge->found.items);
    H5Aclose(attribute);
    return failed < 0 ? error_set(err, ERROR_CORRUPT, "libhdf5 cannot read %s", name) : 0;
}

static bool is_fill(const uint32_t *elements, size_t count)
{
    return count == 0 || (elements[0] == FILL &&
                          memcmp(elements, elements + 1, (count - 1) * sizeof *elements) == 0);
}

static bool follows_its_seed(struct judge *judge, const uint32_t *elements, size_t count,
                             unsigned place)
{
    vec_reserve(&judge->expected, count);
    elements_make(judge->expected.items, count, elements[0], place);
    return elements[0] >= FIRST_SEED &&
           memcmp(elements, judge->expected.items, count * sizeof *elements) == 0;
}

/* Of the attribute or whole array that was just read. */
static int take_seed(struct judge *judge, uint32_t *seed, struct error *err)
{
    if (judge->found.count == 0)
        return 0;
    *seed = judge->found.items[0];
    if (judge->found.count != elements_count(*seed) ||
        !follows_its_seed(judge, judge->found.items, judge->found.count, 0))
        return error_set(err, ERROR_CORRUPT, "an attribute or whole array has wrong values");
    return 0;
}

/* Gives a bit for each chunk that the attribute lists. */
static int read_missing(struct judge *judge, hid_t owner, uint64_t *missing, struct error *err)
{
    if (read_attribute(judge, owner, "h5writerd_missing", err) != 0)
        return -1;
    *missing = 0;
    for (size_t i = 0; i + 1 < judge->found.count; i += 2)
        for (uint32_t chunk = judge->found.items[i]; chunk <= judge->found.items[i + 1]; chunk++) {
            if (chunk >= judge->plan->chunks)
                return error_set(err, ERROR_CORRUPT, "I4: chunk %u cannot be missing", chunk);
            *missing |= UINT64_C(1) << chunk;
        }
    return 0;
}

/* The rows of each chunk, or (-1, -1). */
typedef int32_t spans[MOST_CHUNKS][2];

static int read_spans(struct judge *judge, hid_t file, unsigned number, spans rows,
                      struct error *err)
{
    const struct kind *kind = &judge->plan->kinds[number];
    for (unsigned chunk = 0; chunk < judge->plan->chunks; chunk++) {
        rows[chunk][0] = kind->rows == 0 ? -1 : (int32_t)(chunk * kind->rows);
        rows[chunk][1] = rows[chunk][0] + (int32_t)plan_rows(judge->plan, number, chunk, 0);
    }
    if (kind->rows != 0)
        return 0;
    char name[64];
    (void)snprintf(name, sizeof name, "%s_spans", kind->name);
    hid_t dataset = H5Dopen2(file, name, H5P_DEFAULT);
    int result = read_dataset(judge, dataset, H5T_NATIVE_INT32, err);
    H5Dclose(dataset);
    if (result == 0)
        memcpy(rows, judge->found.items, MIN(judge->found.count * sizeof(int32_t), sizeof(spans)));
    return result;
}

/* Takes each chunk out of `found`, which must leave only fill. */
static int take_chunks(struct judge *judge, unsigned number, spans rows, uint32_t *seeds,
                       struct error *err)
{
    const struct kind *kind = &judge->plan->kinds[number];
    for (unsigned chunk = 0; chunk < judge->plan->chunks; chunk++) {
        size_t start = (size_t)rows[chunk][0] * kind->width;
        size_t stop = (size_t)rows[chunk][1] * kind->width;
        if (rows[chunk][0] < 0 || (kind->rows != 0 && start >= judge->found.count))
            continue;
        if (start > stop || stop > judge->found.count)
            return error_set(err, ERROR_CORRUPT, "I3: chunk %u lies past the end", chunk);
        if (start == stop) {
            seeds[chunk] = NO_ROWS;
            continue;
        }
        uint32_t *elements = judge->found.items + start;
        if (kind->rows != 0 && is_fill(elements, stop - start))
            continue;
        seeds[chunk] = elements[0];
        size_t count = (size_t)plan_rows(judge->plan, number, chunk, elements[0]) * kind->width;
        if (stop - start != count ||
            !follows_its_seed(judge, elements, count, elements_place(number)))
            return error_set(err, ERROR_CORRUPT, "I1, I3: chunk %u has wrong values", chunk);
        for (size_t i = 0; i < stop - start; i++)
            elements[i] = FILL;
    }
    if (!is_fill(judge->found.items, judge->found.count))
        return error_set(err, ERROR_CORRUPT, "I4: rows of no chunk are not fill");
    return 0;
}

/* A ragged dataset ends with its last span, even if that is empty and the rows before it are gone.
 */
static int check_ragged_length(struct judge *judge, unsigned number, spans rows, struct error *err)
{
    const struct kind *kind = &judge->plan->kinds[number];
    if (kind->rows != 0)
        return 0;
    int32_t end = 0, end_of_rows = 0;
    for (unsigned chunk = 0; chunk < judge->plan->chunks; chunk++) {
        end = MAX(end, rows[chunk][1]);
        if (rows[chunk][0] < rows[chunk][1])
            end_of_rows = MAX(end_of_rows, rows[chunk][1]);
    }
    if (judge->found.count != (size_t)end * kind->width)
        return error_set(err, ERROR_CORRUPT, "I3: it does not end with its last span");
    if (end > end_of_rows)
        tally_add(MET_EMPTY_SPAN_AT_END);
    return 0;
}

/* A resize changes every fixed shape and the total at once. */
static int check_fixed_length(struct judge *judge, unsigned number, unsigned total,
                              struct error *err)
{
    const struct plan *plan = judge->plan;
    const struct kind *kind = &plan->kinds[number];
    if (plan->grows || kind->rows == 0 ||
        (total > 0 && judge->found.count == (size_t)plan_length(plan, number, total) * kind->width))
        return 0;
    return error_set(err, ERROR_CORRUPT, "I3: its shape is not that of %u chunks", total);
}

static int read_chunked(struct judge *judge, hid_t file, unsigned number, struct view *view,
                        uint64_t *missing, struct error *err)
{
    const char *name = judge->plan->kinds[number].name;
    if (H5Lexists(file, name, H5P_DEFAULT) <= 0)
        return 0;
    view->defined |= 1U << number;
    spans rows = {0};
    hid_t dataset = H5Dopen2(file, name, H5P_DEFAULT);
    bool failed = read_spans(judge, file, number, rows, err) ||
                  read_dataset(judge, dataset, H5T_NATIVE_UINT32, err) ||
                  check_ragged_length(judge, number, rows, err) ||
                  check_fixed_length(judge, number, view->total, err) ||
                  take_chunks(judge, number, rows, view->chunks[number], err) ||
                  read_missing(judge, dataset, missing, err) ||
                  (number == 0 && (read_attribute(judge, dataset, ATTRIBUTE_NAME, err) ||
                                   take_seed(judge, &view->attributes[1], err)));
    H5Dclose(dataset);
    return failed ? error_wrap(err, "%s", name) : 0;
}

/* I4: a whole array that a backup lacks stays in the file, as zeros. */
static int take_lost(struct judge *judge, uint32_t *seed, struct error *err)
{
    vec_foreach (element, &judge->found)
        if (*element != 0)
            return error_set(err, ERROR_CORRUPT, "I4: it is missing, but has values");
    *seed = LOST;
    return 0;
}

static int read_whole(struct judge *judge, hid_t file, struct view *view, struct error *err)
{
    if (H5Lexists(file, WHOLE_NAME, H5P_DEFAULT) == 0)
        return 0;
    hid_t dataset = H5Dopen2(file, WHOLE_NAME, H5P_DEFAULT);
    uint64_t missing = 0;
    bool failed =
        read_missing(judge, dataset, &missing, err) ||
        read_dataset(judge, dataset, H5T_NATIVE_UINT32, err) ||
        (missing != 0 ? take_lost(judge, &view->whole, err) : take_seed(judge, &view->whole, err));
    H5Dclose(dataset);
    return failed ? error_wrap(err, WHOLE_NAME) : 0;
}

static int check_missing(struct judge *judge, hid_t file, const struct view *view,
                         const uint64_t *listed, struct error *err)
{
    bool has_total = view->total != 0;
    uint64_t anywhere = 0, at_root;
    for (unsigned number = 0; number < DATASETS; number++) {
        uint64_t missing = 0;
        for (unsigned chunk = 0; chunk < (has_total ? view->total : view_end(view)); chunk++)
            if ((view->defined >> number & 1) && view->chunks[number][chunk] == 0)
                missing |= UINT64_C(1) << chunk;
        if (listed[number] != missing)
            return error_set(err, ERROR_CORRUPT,
                             "I4: dataset %u lacks %#" PRIx64 " but lists %#" PRIx64, number,
                             missing, listed[number]);
        anywhere |= missing;
    }
    if (read_missing(judge, file, &at_root, err) != 0 ||
        read_attribute(judge, file, "h5writerd_complete", err) != 0)
        return -1;
    if (at_root != anywhere || judge->found.count != 1 ||
        judge->found.items[0] != (has_total && anywhere == 0))
        return error_set(err, ERROR_CORRUPT, "I4: the root is wrong about what is missing");
    return 0;
}

static int read_view(struct judge *judge, hid_t file, struct view *view, struct error *err)
{
    if (read_attribute(judge, file, "h5writerd_total", err) != 0)
        return -1;
    view->total = judge->found.count > 0 ? judge->found.items[0] : 0;
    uint64_t listed[DATASETS] = {0};
    for (unsigned number = 0; number < DATASETS; number++)
        if (read_chunked(judge, file, number, view, &listed[number], err) != 0)
            return -1;
    if (read_whole(judge, file, view, err) != 0 ||
        read_attribute(judge, file, ATTRIBUTE_NAME, err) != 0 ||
        take_seed(judge, &view->attributes[0], err) != 0)
        return -1;
    return check_missing(judge, file, view, listed, err);
}

static int open_and_read(struct judge *judge, struct view *view, struct error *err)
{
    static const H5Z_class2_t zstd = {H5Z_CLASS_T_VERS, ZSTD_FILTER, 0,    1,
                                      "zstd",           NULL,        NULL, decode_zstd};
    H5Eset_auto2(H5E_DEFAULT, NULL, NULL);
    hid_t file = H5Fopen(judge->path, H5F_ACC_RDONLY, H5P_DEFAULT);
    if (file < 0)
        return error_set(err, ERROR_CORRUPT, "I3: libhdf5 cannot open the file");
    /* Only while we read: the store's own libhdf5 has no such filter. */
    H5Zregister(&zstd);
    int result = read_view(judge, file, view, err);
    H5Fclose(file);
    H5Zunregister(ZSTD_FILTER);
    return result;
}

int judge_file(struct judge *judge, const struct content *file, struct view *view,
               struct error *err)
{
    uint64_t hash = content_hash(file);
    struct verdict *verdict = &judge->verdicts[hash % COUNT_OF(judge->verdicts)];
    if (hash == 0 || verdict->file_hash != hash) {
        struct view seen = {0};
        mirror(judge, file);
        if (open_and_read(judge, &seen, err) != 0)
            return -1;
        *verdict = (struct verdict){hash, seen};
    }
    *view = verdict->view;
    return 0;
}
