#include "daemon/store/build.h"

#include "base/hash.h"
#include "base/workers.h"
#include "daemon/catalog/remedy.h"
#include "daemon/store/check.h"
#include "daemon/store/gaps.h"

#include <assert.h>

/* I4: a tile that has gaps and is not tidy is shown through a copy, with fill in those rows. */
struct view {
    const struct snapshot_dataset *dataset;
    struct snapshot_tile *link;
    struct snapshot_tile stored;
};

struct layout_plan {
    VEC(struct view) views;
    uint64_t view_size, metadata_size;
};

static struct layout_plan plan_layout(const struct build *build)
{
    struct layout_plan plan = {0};
    uint64_t estimate = 16 * build->snapshot->missing.count;
    vec_foreach (dataset, &build->snapshot->datasets) {
        estimate += KIB + 16 * (dataset->tiles.count + dataset->missing.count);
        vec_foreach (tile, &dataset->tiles) {
            if (tile->has_gaps) {
                vec_push(&plan.views, (struct view){dataset, tile, *tile});
                plan.view_size += block_ceil(dataset->schema->tile_size);
            }
        }
    }
    plan.metadata_size = block_ceil(MAX(estimate, build->metadata_size) + 16 * KIB);
    return plan;
}

static int write_view(const struct resources *resources, const struct view *view, uint64_t address,
                      XXH3_state_t *hash, struct error *err)
{
    const struct schema *schema = view->dataset->schema;
    struct tile tile = {
        .address = view->stored.address, .size = view->stored.size, .mask = view->stored.mask};
    uint64_t size = block_ceil(schema->tile_size);
    char *plain = memset(memory_blocks(size), 0, size);
    int result = tile_load(resources->data, schema, &tile, plain, err);
    *view->link = view->stored;
    if (result == 0) {
        gaps_fill(schema, &view->dataset->live_rows, view->stored.number, plain);
        *view->link =
            (struct snapshot_tile){address, view->stored.number, (uint32_t)schema->tile_size,
                                   schema_plain_mask(schema), false};
    } else if (err->code == ERROR_CORRUPT) {
        error_clear(err); /* linked as it is, it fails its readers loudly and holds up nothing */
        result = 0;
    } else {
        err->code = ERROR_CORRUPT;
        remedy_set(err, REMEDY_DROP_BAD_CHUNKS);
    }
    if (result == 0)
        result = file_write(resources->data, plain, size, address, err);
    XXH3_64bits_update(hash, plain, size);
    free(plain);
    return result;
}

static int ensure_room(const struct resources *resources, struct build *build, uint64_t size,
                       struct error *err)
{
    uint64_t address = 0;
    if (range_size(build->room) >= size)
        return 0;
    if (room_take(resources->room, size, &address, err) != 0)
        return -1;
    room_return(resources->room, build->room.start, range_size(build->room));
    build->room = (struct range){address, address + size};
    return 0;
}

/* Builds into the room that there is. Leaves `header` empty if the metadata does not fit. */
static int try_build(const struct resources *resources, struct build *build,
                     const struct layout_plan *plan, struct error *err)
{
    XXH3_state_t *hash = hash_begin();
    uint64_t address = build->room.start;
    int result = 0;
    for (size_t i = 0; result == 0 && i < plan->views.count; i++) {
        result = write_view(resources, &plan->views.items[i], address, hash, err);
        address += block_ceil(plan->views.items[i].dataset->schema->tile_size);
    }
    struct h5_header built = {0};
    if (result == 0 && h5_build_header(build->snapshot, address, &built, err) != 0) {
        err->code = ERROR_UNSUPPORTED;
        result = -1;
    }
    build->metadata_size = result == 0 ? built.size : build->metadata_size;
    bool fits = result == 0 && address + built.size <= build->room.stop;
    if (fits) {
        result = file_write(resources->data, built.bytes, built.size, address, err);
        XXH3_64bits_update(hash, built.bytes, built.size);
        build->header = (struct header){.blocks = {build->room.start, address + built.size},
                                        .end = built.end,
                                        .commit = build->snapshot->commit};
        memcpy(build->header.superblock, built.superblock, SUPERBLOCK_SIZE);
    }
    build->header.hash = hash_end(hash);
    free(built.bytes);
    return result;
}

void build_header(const struct resources *resources, struct build *build)
{
    assert(worker_is(WORKER_BUILD));
    struct error *err = &build->error;
    struct io *io = resources->data->io;
    double start = io->now(io);
    struct layout_plan plan = plan_layout(build);
    int result = ensure_room(resources, build, plan.view_size + plan.metadata_size, err);
    if (result != 0 && range_size(build->room) > plan.view_size) {
        error_clear(err); /* the estimate is generous, so the spare may still do */
        result = 0;
    }
    if (result == 0)
        result = room_check(resources->room,
                            plan.view_size + plan.metadata_size + 2 * URGENT_ROOM_MARGIN, err);
    while (result == 0 && build->header.end == 0) {
        result = try_build(resources, build, &plan, err);
        if (result == 0 && build->header.end == 0)
            result = ensure_room(resources, build, plan.view_size + build->metadata_size, err);
    }
    vec_free(&plan.views);
    build->seconds += io->now(io) - start;
    if (result == 0)
        room_await_length(resources->room, build->header.end);
    else if (err->code == ERROR_STORAGE)
        failure_set(resources->failure, err);
}
