#include "client/c/cutter.h"

#include "base/hash.h"

#include <assert.h>

#define SHARED_PIECE_SIZE MIB

struct cutter {
    const h5writer_dataset *dataset;
    uint64_t upload;
    size_t axis;        /* along which slabs follow one another */
    uint64_t step_size; /* bytes of one index of that axis */
    uint64_t position;  /* the index at which the next slab starts */
    bool direct;        /* a tile spans exactly the later axes */
    struct buffer slab; /* the start of a slab whose end has not come */
    struct buffer tile;
};

static void cutter_init(struct cutter *cutter, const h5writer_dataset *dataset, uint64_t upload)
{
    *cutter = (struct cutter){
        .dataset = dataset, .upload = upload, .step_size = dataset->fill.count, .direct = true};
    while (!dataset->shared && cutter->axis + 1 < dataset->rank && dataset->tile[cutter->axis] == 1)
        cutter->axis++;
    for (size_t i = cutter->axis + 1; i < dataset->rank; i++) {
        cutter->step_size *= dataset->shape[i];
        cutter->direct = cutter->direct && dataset->tile[i] == dataset->shape[i];
    }
}

static void cutter_clear(struct cutter *cutter)
{
    vec_free(&cutter->slab);
    vec_free(&cutter->tile);
}

struct cutter *cutter_new(const h5writer_dataset *dataset, uint64_t upload)
{
    struct cutter *cutter = memory_zeroed(sizeof *cutter);
    cutter_init(cutter, dataset, upload);
    return cutter;
}

void cutter_free(struct cutter *cutter)
{
    cutter_clear(cutter);
    free(cutter);
}

bool cutter_keeps_order(const h5writer_dataset *dataset)
{
    struct cutter cutter;
    cutter_init(&cutter, dataset, 0);
    return cutter.direct;
}

static void send_bytes(const struct cutter *cutter, struct channel *channel, const char *bytes,
                       size_t size)
{
    bool shared = cutter->dataset->shared;
    while (size > 0) {
        size_t length = shared ? MIN(size, SHARED_PIECE_SIZE) : size;
        uint64_t hash = XXH3_64bits(bytes, length);
        struct piece piece = {cutter->dataset->id, shared ? PIECE_ROWS : PIECE_TILE, hash};
        frame_add_piece(channel_output(channel), cutter->upload, &piece, (uint32_t)length, hash);
        channel_send(channel, bytes, length);
        bytes += length;
        size -= length;
    }
}

/* A slab and the tile that is being taken from it, over the axes from the cutter's on. */
struct grid {
    size_t rank;
    const struct buffer *fill;
    uint64_t shape[DATASET_RANK_LIMIT];
    uint64_t tile[DATASET_RANK_LIMIT];
    uint64_t origin[DATASET_RANK_LIMIT];
};

/* Appends the tile's extent over `axis` and up. `from` holds `size` bytes over the same axes, or
 * is NULL where the tile overhangs. */
/* NOLINTNEXTLINE(misc-no-recursion): bounded by the rank */
static void gather(const struct grid *grid, size_t axis, const char *from, size_t size,
                   struct buffer *out)
{
    size_t stride = size / grid->shape[axis];
    uint64_t inside =
        from != NULL ? MIN(grid->tile[axis], grid->shape[axis] - grid->origin[axis]) : 0;
    if (from != NULL)
        from += grid->origin[axis] * stride;
    if (axis + 1 < grid->rank) {
        for (uint64_t i = 0; i < grid->tile[axis]; i++)
            gather(grid, axis + 1, i < inside ? from + i * stride : NULL, stride, out);
        return;
    }
    buffer_add(out, from, inside * stride);
    for (uint64_t i = inside; i < grid->tile[axis]; i++)
        buffer_add(out, grid->fill->items, grid->fill->count);
}

static bool next_tile(struct grid *grid)
{
    for (size_t axis = grid->rank; axis-- > 0;) {
        grid->origin[axis] += grid->tile[axis];
        if (grid->origin[axis] < grid->shape[axis])
            return true;
        grid->origin[axis] = 0;
    }
    return false;
}

static void cut_slab(struct cutter *cutter, struct channel *channel, const char *bytes, size_t size)
{
    const h5writer_dataset *dataset = cutter->dataset;
    assert(size % cutter->step_size == 0);
    uint64_t steps = size / cutter->step_size;
    if (cutter->axis > 0)
        cutter->position = (cutter->position + steps) % dataset->shape[cutter->axis];
    if (cutter->direct && steps == dataset->tile[cutter->axis]) {
        send_bytes(cutter, channel, bytes, size);
        return;
    }
    struct grid grid = {.rank = dataset->rank - cutter->axis, .fill = &dataset->fill};
    memcpy(grid.shape, dataset->shape + cutter->axis, grid.rank * sizeof *grid.shape);
    memcpy(grid.tile, dataset->tile + cutter->axis, grid.rank * sizeof *grid.tile);
    grid.shape[0] = steps;
    if (dataset->shared)
        grid.tile[0] = steps;
    do {
        cutter->tile.count = 0;
        gather(&grid, 0, bytes, size, &cutter->tile);
        send_bytes(cutter, channel, cutter->tile.items, cutter->tile.count);
    } while (next_tile(&grid));
}

/* Shared tiles go column by column, so their slab is the whole part. */
static uint64_t slab_size(const struct cutter *cutter)
{
    const h5writer_dataset *dataset = cutter->dataset;
    uint64_t steps = dataset->tile[cutter->axis];
    if (cutter->axis > 0)
        steps = MIN(steps, dataset->shape[cutter->axis] - cutter->position);
    return dataset->shared ? UINT64_MAX : steps * cutter->step_size;
}

void cutter_write(struct cutter *cutter, struct channel *channel, const char *bytes, size_t size,
                  bool last)
{
    if (cutter->dataset->shared && cutter->direct) {
        send_bytes(cutter, channel, bytes, size);
        return;
    }
    struct buffer *slab = &cutter->slab;
    while (size > 0 || (last && slab->count > 0)) {
        uint64_t wanted = slab_size(cutter) - slab->count;
        size_t taken = MIN(size, wanted);
        bool ends = taken == wanted || last;
        if (ends && slab->count == 0) {
            cut_slab(cutter, channel, bytes, taken);
        } else {
            buffer_add(slab, bytes, taken);
            if (ends) {
                cut_slab(cutter, channel, slab->items, slab->count);
                slab->count = 0;
            }
        }
        bytes += taken;
        size -= taken;
    }
}

void cutter_send_part(const h5writer_dataset *dataset, uint64_t upload, struct channel *channel,
                      const char *bytes, size_t size)
{
    struct cutter cutter;
    cutter_init(&cutter, dataset, upload);
    cutter_write(&cutter, channel, bytes, size, true);
    cutter_clear(&cutter);
}
