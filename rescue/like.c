#include "rescue/like.h"

#include "daemon/format/zeros.h"
#include "daemon/h5/walk.h"
#include "rescue/report.h"
#include "rescue/survey_guesses.h"

#include <inttypes.h>

/* More zeros than the model has after a gap show that this gap is longer. */
#define TELLING_ZEROS 64

/* A dataset of the healthy file, and what is found of it in the broken one. */
struct model {
    char *path;
    struct array array;
    struct inspection *twin;  /* the dataset of that name, or NULL if there is none */
    bool unsuited;            /* that is of another form, or this cannot be copied */
    struct found_tiles found; /* contiguous data counts as tile 0 */
    size_t listed;            /* how many of the first of those an index lists */
};

/* A tile of the healthy file, on the trail that they make by their addresses. */
struct station {
    struct range space;
    uint64_t number;
    struct model *model;
};

struct like {
    struct draft *draft;
    VEC(struct model *) models;
    VEC(struct station) stations; /* by address */
};

static void add_model(struct like *like, const char *path, struct object header, unsigned capacity)
{
    struct model *model = memory_zeroed(sizeof *model);
    struct array *array = &model->array;
    if (array_read(header, array) != ARRAY_READ || array_read_type(like->draft, array) != NULL ||
        array->storage < STORAGE_CONTIGUOUS) {
        array_free(array);
        free(model);
        return;
    }
    model->path = memory_string(path);
    vec_foreach (message, &array->object.messages)
        model->unsuited |= message->shared && message->type != MESSAGE_ATTRIBUTE;
    model->unsuited |=
        array_uses_heaps(array) || (array_is_filtered(array) && !streams_suit(array));
    vec_push(&like->models, model);
    struct index index;
    index_read(like->draft, array, capacity, &index);
    if (array->storage == STORAGE_CONTIGUOUS && array->address != ADDRESS_NONE && array->size > 0)
        vec_push(&like->stations,
                 (struct station){{array->address, array->address + array->size}, 0, model});
    vec_foreach (tile, &index.tiles)
        vec_push(&like->stations, (struct station){found_tile_space(tile), tile->number, model});
    index_free(&index);
}

static int compare_stations(const void *left, const void *right)
{
    const struct station *a = left, *b = right;
    return (a->space.start > b->space.start) - (a->space.start < b->space.start);
}

int like_read(const char *path, void (*progress)(void), struct like **result, struct error *err)
{
    struct like *like = *result = memory_zeroed(sizeof *like);
    struct superblock superblock;
    struct h5_reader *reader;
    like->draft = draft_open_path(path, progress);
    if (like->draft == NULL || superblock_read(like->draft, &superblock) != SUPERBLOCK_READ ||
        h5_reader_open(like->draft, &superblock, &reader, err) != 0)
        return error_set(err, ERROR_REFUSED, "cannot read %s, which --like names", path);
    struct h5_walk *walk = h5_walk_new(reader, H5_EVERY_OBJECT);
    int status = 0;
    for (struct h5_link link; status == 0 && h5_walk_next(walk, &link);) {
        struct object header;
        if (object_read(like->draft, link.address, &header) &&
            object_find(&header, MESSAGE_LAYOUT)) {
            add_model(like, link.path, header, superblock.node_capacity);
            continue;
        }
        status = object_is_group(&header) ? h5_walk_descend(walk, err) : 0;
        object_clear(&header);
    }
    h5_walk_free(walk);
    h5_reader_close(reader);
    if (like->stations.count > 0)
        qsort(like->stations.items, like->stations.count, sizeof *like->stations.items,
              compare_stations);
    return status == 0 ? 0 : error_wrap(err, "%s", path);
}

uint64_t like_largest_contiguous(const struct like *like)
{
    uint64_t size = 0;
    vec_foreach (model, &like->models)
        if ((*model)->array.storage == STORAGE_CONTIGUOUS)
            size = MAX(size, (*model)->array.size);
    return size;
}

static bool have_one_form(const struct array *a, const struct array *b)
{
    if (a->storage != b->storage || a->rank != b->rank || !json_equal(a->filters, b->filters))
        return false;
    if (a->storage == STORAGE_CONTIGUOUS)
        return a->size == b->size;
    return a->tile_size == b->tile_size && a->columns == b->columns &&
           memcmp(a->tile, b->tile, sizeof a->tile) == 0;
}

static void find_twins(struct like *like, const struct tree *tree,
                       const struct inventory *inventory)
{
    struct map datasets = {0};
    vec_foreach (dataset, &inventory->datasets)
        if (map_get(&datasets, dataset->path, strlen(dataset->path)) == NULL)
            map_add(&datasets, dataset->path, strlen(dataset->path), dataset->inspection);
    vec_foreach (each, &like->models) {
        struct model *model = *each;
        model->found.count = model->listed = 0; /* of an earlier try */
        model->twin = map_get(&datasets, model->path, strlen(model->path));
        if (model->twin != NULL)
            model->unsuited |= !have_one_form(&model->array, inspection_index(model->twin)->array);
        else
            model->unsuited |= tree_find(tree, model->path) != NULL ||
                               draft_length_size(like->draft) != draft_length_size(tree->draft);
    }
    map_clear(&datasets);
}

static bool holds_data(const struct array *array, const struct found_tile *tile,
                       const struct terrain *terrain)
{
    struct range place = found_tile_space(tile);
    if (!array_is_filtered(array))
        return !zeros_reach_into(terrain->wiped, place);
    struct stream stream;
    return streams_find(terrain->streams, array, (struct range){place.start, place.start + 1},
                        &stream) &&
           stream.space.stop == place.stop;
}

/* An index that has lost only its dataset's header still lies where the model's does. */
static void read_own_index(struct model *model, const struct tree *tree,
                           const struct terrain *terrain)
{
    struct array array = model->array; /* a view, with other rows */
    if (array.storage != STORAGE_TILED || array.index == INDEX_SINGLE ||
        array.index == INDEX_IMPLICIT || ranges_contain(terrain->data, array.address))
        return;
    array_assume_rows(&array, array_row_limit(&array));
    struct index index;
    index_salvage(tree->draft, &array, tree->superblock->node_capacity, terrain->survivors, &index);
    bool unclaimed = index.odd_tiles == 0;
    vec_foreach (tile, &index.tiles)
        unclaimed &= !ranges_touch(terrain->data, found_tile_space(tile));
    vec_foreach (tile, &index.tiles)
        if (unclaimed && holds_data(&array, tile, terrain))
            vec_push(&model->found, *tile);
    if (model->found.count > 0)
        ranges_add_all(terrain->taken, &index.nodes);
    model->listed = model->found.count;
    index_free(&index);
}

static int compare_numbers(const void *left, const void *right)
{
    const struct found_tile *a = left, *b = right;
    return (a->number > b->number) - (a->number < b->number);
}

/* Where the broken file is known to have the station's data. It is empty if that is not known. */
static struct range find_known(const struct station *station)
{
    const struct model *model = station->model;
    struct found_tiles tiles = {model->found.items, model->listed, 0};
    if (model->twin != NULL) {
        const struct index *index = inspection_index(model->twin);
        const struct array *array = index->array;
        if (array->storage == STORAGE_CONTIGUOUS && array->address != ADDRESS_NONE)
            return (struct range){array->address, array->address + array->size};
        tiles = index->tiles;
    }
    const struct found_tile key = {.number = station->number}, *tile = NULL;
    if (tiles.count > 0)
        tile = bsearch(&key, tiles.items, tiles.count, sizeof key, compare_numbers);
    return tile != NULL ? found_tile_space(tile) : (struct range){0};
}

enum verdict {
    GAP_AGREES,
    GAP_SILENT,
    GAP_DIFFERS,
};

/* A gap that the writer left for metadata holds zeros, or else some of that metadata. */
static enum verdict judge_gap(const struct terrain *terrain, struct range gap)
{
    if (range_size(gap) == 0 || survivors_touch(terrain->survivors, gap) ||
        ranges_touch(terrain->taken, gap))
        return GAP_SILENT;
    if (zeros_fill(terrain->draft, gap))
        return GAP_AGREES;
    return gap.stop <= terrain->survivors->flushed_end ? GAP_SILENT : GAP_DIFFERS;
}

static uint64_t count_zeros(struct draft *draft, struct range space)
{
    space.stop = MIN(space.stop, space.start + ALLOCATION_BLOCK);
    return zeros_leading_stop(draft, space) - space.start;
}

/* Finds the station's place, which the model has `gap` bytes after `at`. Compressed tiles have
 * other sizes than the model's, so that their gaps differ by what is left of a block. */
static enum verdict find_place(const struct like *like, const struct station *station,
                               const struct terrain *terrain, struct range gap, struct range *place)
{
    const struct array *array = &station->model->array;
    *place = (struct range){gap.stop, gap.stop + range_size(station->space)};
    if (array_is_filtered(array)) {
        struct range starts = {gap.stop - MIN(range_size(gap), ALLOCATION_BLOCK),
                               gap.stop + ALLOCATION_BLOCK + 1};
        struct stream stream;
        if (!streams_suit(array) || !streams_find(terrain->streams, array, starts, &stream))
            return GAP_DIFFERS;
        *place = stream.space;
        gap.stop = place->start;
    } else if (range_size(gap) > 0 && !zeros_reach_into(terrain->wiped, *place) &&
               count_zeros(terrain->draft, *place) >=
                   count_zeros(like->draft, station->space) + TELLING_ZEROS) {
        return GAP_DIFFERS;
    }
    return judge_gap(terrain, gap);
}

struct replay {
    const struct terrain *terrain;
    /* With their places in the broken file, which nothing confirms yet. */
    VEC(struct station) pending;
};

static void confirm(struct replay *replay)
{
    vec_foreach (station, &replay->pending) {
        const struct array *array = &station->model->array;
        uint32_t size = array->storage == STORAGE_TILED ? (uint32_t)range_size(station->space) : 0;
        struct found_tile tile = {station->number, station->space.start, size, 0, true,
                                  TILE_UNREAD};
        bool wiped = array->storage == STORAGE_TILED && !array_is_filtered(array) &&
                     station->space.start < replay->terrain->survivors->flushed_end &&
                     zeros_reach_into(replay->terrain->wiped, station->space);
        if (!station->model->unsuited && !wiped)
            vec_push(&station->model->found, tile);
    }
    replay->pending.count = 0;
}

/* Returns where its data ends in the broken file, or ADDRESS_NONE if the trail is lost. */
static uint64_t follow(const struct like *like, struct replay *replay, struct station station,
                       struct range gap)
{
    const struct terrain *terrain = replay->terrain;
    uint64_t end = draft_stored_end(terrain->draft);
    struct range place;
    enum verdict verdict = find_place(like, &station, terrain, gap, &place);
    bool contiguous = station.model->array.storage == STORAGE_CONTIGUOUS;
    /* The file ends here, or within the tile that was being written. */
    if (place.start >= end || (!contiguous && place.stop > end) ||
        (verdict == GAP_DIFFERS && array_is_filtered(&station.model->array))) {
        confirm(replay);
        return ADDRESS_NONE;
    }
    bool has_owner = ranges_cover(terrain->data, place); /* which has lost its name */
    if (verdict == GAP_DIFFERS || (!has_owner && ranges_touch(terrain->taken, place))) {
        replay->pending.count = 0;
        return ADDRESS_NONE;
    }
    if (verdict == GAP_AGREES || has_owner)
        confirm(replay);
    station.space = place;
    if (!has_owner)
        vec_push(&replay->pending, station);
    return place.stop;
}

/* Returns whether the trail held to the end of the model. */
static bool replay_all(const struct like *like, const struct terrain *terrain)
{
    struct replay replay = {.terrain = terrain};
    uint64_t at = 0, model_at = 0;
    vec_foreach (station, &like->stations) {
        draft_progress(terrain->draft);
        uint64_t gap = station->space.start - MIN(model_at, station->space.start);
        model_at = station->space.stop;
        struct range known = find_known(station);
        if (range_size(known) > 0) {
            if (known.start >= at)
                confirm(&replay);
            replay.pending.count = 0;
            at = known.stop;
        } else if (at != ADDRESS_NONE) {
            at = follow(like, &replay, *station, (struct range){at, at + gap});
        }
    }
    confirm(&replay);
    vec_free(&replay.pending);
    return at != ADDRESS_NONE;
}

/* Gives the broken file a dataset of the model's form, with no data yet. */
static struct inspection *create(const struct model *model, struct tree *tree,
                                 struct inventory *inventory, struct contents *contents,
                                 bool outran)
{
    struct node *parent = tree_make_parent(tree, model->path);
    if (parent == NULL)
        return NULL;
    struct array array = model->array;
    if (array.storage == STORAGE_TILED && array_can_grow(&array))
        array_assume_rows(&array, 0);
    draft_extend(tree->draft, tree->floor);
    struct object header;
    object_read_changed(tree->draft, array_create(tree->draft, &array), &header);
    array_read(header, &array);
    array_read_type(tree->draft, &array);
    /* The nodes that its writer left room for are of the model's kind. */
    array.index = model->array.index;
    array.layout_version = model->array.layout_version;
    tree_link(parent, strrchr(model->path, '/') + 1, tree_add_dataset(tree, header.address));

    struct found_dataset dataset = {.path = model->path, .modelled = true};
    dataset.open_ended = outran && model->listed == 0;
    dataset.inspection =
        inspection_new(tree->draft, tree->superblock->node_capacity, NULL, contents, array);
    dataset.marks = row_marks_read(
        NULL, dataset.path, &inspection_index(dataset.inspection)->array->object, true, false);
    vec_push(&inventory->datasets, dataset);
    return dataset.inspection;
}

void like_apply(struct like *like, struct tree *tree, struct inventory *inventory,
                struct contents *contents, struct terrain *terrain, json_t *report)
{
    find_twins(like, tree, inventory);
    vec_foreach (model, &like->models)
        if ((*model)->twin == NULL && !(*model)->unsuited)
            read_own_index(*model, tree, terrain);
    bool outran = replay_all(like, terrain);

    uint64_t created = 0;
    vec_foreach (each, &like->models) {
        struct model *model = *each;
        struct inspection *inspection = model->twin;
        draft_progress(tree->draft);
        if (model->found.count > 0 && inspection == NULL) {
            inspection = create(model, tree, inventory, contents, outran);
            created += inspection != NULL;
        }
        if (model->found.count == 0 || inspection == NULL)
            continue;
        if (model->array.storage == STORAGE_CONTIGUOUS)
            survey_guesses_accept_place(inspection, model->found.items[0].address, terrain);
        else
            survey_guesses_accept(inspection, &model->found, terrain);
    }
    if (created > 0) {
        report_add(report, "problems", "%" PRIu64 " dataset%s no header.", created,
                   created == 1 ? " has" : "s have");
        report_add(report, "fixes", "Take %s from the healthy file, without attributes.",
                   created == 1 ? "its name and layout" : "their names and layouts");
    }
}
