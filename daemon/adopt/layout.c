#include "daemon/adopt/layout.h"

#include "base/map.h"
#include "base/text.h"
#include "daemon/h5/codec.h"
#include "daemon/h5/marks.h"

#include <assert.h>
#include <inttypes.h>

/* A whole array within these limits moves into the header, where clients can read any type. */
#define VALUE_SIZE (64 * KIB)
#define VALUE_TILES_SIZE (2 * MIB)
#define CHEAP_INDEX_ENTRIES 65536
/* Each chunk costs memory, so a file with more rows gets about a quarter as many chunks. */
#define SINGLE_ROW_LIMIT (UINT64_C(1) << 22)

static double array_size(const struct h5_object *object)
{
    double size = (double)object->element_size;
    for (unsigned axis = 0; axis < object->rank; axis++)
        size *= (double)object->shape[axis];
    return size;
}

static const char *why_not_chunks(const struct h5_object *object)
{
    for (unsigned axis = 1; axis < object->rank; axis++) {
        if (object->shape[axis] == 0)
            return "its rows are empty";
    }
    if (object->varying)
        return "its elements vary in length";
    return object->rank == 0 || object->kind == H5_COMPACT ? "it lies in the header" : NULL;
}

static bool may_share_tiles(const struct h5_object *object)
{
    double size = (double)object->element_size;
    for (unsigned axis = 0; axis < object->rank; axis++)
        size *= (double)object->tile[axis];
    return size <= SHARED_TILE_SIZE_LIMIT &&
           codec_can_decode(&(struct schema){.filters = object->filters});
}

static bool rows_are(const struct choice *choice, const char *word)
{
    const char *rows = json_string_value(json_object_get(choice->layout, "rows"));
    return rows != NULL && strcmp(rows, word) == 0;
}

static void recall_layout(const struct adoption_input *input, struct choice *choice)
{
    const struct h5_object *object = choice->object;
    if (why_not_chunks(object) != NULL)
        return;
    char *text = mark_parse_text(json_object_get(object->attrs, MARK_LAYOUT));
    json_t *layout = text != NULL ? json_loads(text, 0, NULL) : NULL;
    free(text);
    choice->marked = json_is_object(layout);
    if (choice->marked)
        choice->layout = json_incref(layout);
    else if (choice->old != NULL && dataset_has_chunks(choice->old) &&
             catalog_length(choice->old, catalog_total(input->old)) == object->shape[0])
        choice->layout = marks_layout(choice->old->schema); /* h5py replaced it, or its marks */
    json_decref(layout);
}

static bool is_spans_dataset(const struct choice *choice)
{
    const struct h5_object *object = choice->object;
    const char *type = json_string_value(object->type);
    return type != NULL && strcmp(type, "<i8") == 0 && object->rank == 2 && object->shape[1] == 2 &&
           object->tile[1] == 2 && json_is_true(json_object_get(choice->layout, "spans")) &&
           json_is_null(json_object_get(choice->layout, "rows"));
}

/* A ragged dataset and its spans mean nothing without each other. */
static void pair_ragged(struct choices *choices)
{
    struct map paired = {0}; /* the path of spans -> their ragged dataset */
    vec_foreach (choice, choices) {
        if (!rows_are(choice, "ragged"))
            continue;
        char *name = text_format("%s_spans", choice->object->path);
        const struct choice *spans = choices_find(choices, name);
        if (spans != NULL && is_spans_dataset(spans) &&
            map_get(&paired, name, strlen(name)) == NULL) {
            choice->spans = spans;
            map_add(&paired, name, strlen(name), choice);
        }
        free(name);
    }
    vec_foreach (choice, choices) {
        const char *path = choice->object->path;
        bool needs_other =
            rows_are(choice, "ragged") || json_object_get(choice->layout, "spans") != NULL;
        if (needs_other && choice->spans == NULL && map_get(&paired, path, strlen(path)) == NULL) {
            json_decref(choice->layout);
            choice->layout = NULL;
            choice->why_whole = "a ragged dataset and its spans need each other";
        }
    }
    map_clear(&paired);
}

static struct choice *largest_array(struct choices *choices)
{
    struct choice *largest = NULL;
    vec_foreach (choice, choices) {
        if (why_not_chunks(choice->object) == NULL &&
            (largest == NULL || array_size(choice->object) > array_size(largest->object)))
            largest = choice;
    }
    return largest;
}

static uint64_t common_multiple(uint64_t a, uint64_t b)
{
    assert(a > 0 && b > 0);
    uint64_t divisor = a;
    for (uint64_t rest = b; rest != 0;) {
        uint64_t next = divisor % rest;
        divisor = rest;
        rest = next;
    }
    return a / divisor >= NUMBER_LIMIT / b ? a : a / divisor * b;
}

static bool joins_run(const struct h5_object *object, const struct h5_object *largest)
{
    return object->rank > 0 && object->shape[0] == largest->shape[0];
}

static uint64_t choose_chunk_rows(const struct adoption_input *input, const struct choices *choices,
                                  const struct h5_object *largest)
{
    if (input->options->rows != 0)
        return input->options->rows;
    uint64_t rows = 1;
    vec_foreach (choice, choices) {
        const struct h5_object *object = choice->object;
        if (joins_run(object, largest) && why_not_chunks(object) == NULL &&
            rows % object->tile[0] != 0 && !may_share_tiles(object)) {
            rows = common_multiple(rows, object->tile[0]);
            text_list_add(input->notices,
                          "A chunk must cover whole tiles of /%s, for their filter or size.",
                          object->path);
        }
    }
    if (largest->shape[0] / rows <= SINGLE_ROW_LIMIT)
        return rows;
    text_list_add(input->notices,
                  "Chunks have several rows, since there are so many. --rows overrides.");
    uint64_t step = common_multiple(rows, largest->tile[0]);
    return divide_up(largest->shape[0] / (SINGLE_ROW_LIMIT / 4), step) * step;
}

/* A run that stopped leaves few rows half stored. Where most are, the writer meant it. */
static bool is_sparse(const struct choice *choice)
{
    const struct h5_object *object = choice->object;
    uint64_t columns = 1;
    for (unsigned axis = 1; axis < object->rank; axis++)
        columns *= divide_up(object->shape[axis], object->tile[axis]);
    uint64_t band = UINT64_MAX;
    uint64_t in_band = 0;
    uint64_t bands = 0;
    uint64_t full = 0;
    const struct tile *tile;
    table_foreach (tile, number, member_tiles(choice->member), 0, UINT64_MAX) {
        in_band = number / columns == band ? in_band + 1 : 1;
        band = number / columns;
        bands += in_band == 1;
        full += in_band == columns;
    }
    return bands - full > MAX(full, 1) && json_object_get(object->attrs, MARK_MISSING) == NULL;
}

static void decide_foreign(const struct adoption_input *input, struct choices *choices)
{
    struct choice *largest = largest_array(choices);
    if (largest == NULL)
        return;
    bool is_a_run = adopt_options_exclude(input->options) || input->options->rows != 0;
    if (!is_a_run && is_sparse(largest)) {
        largest->why_whole = "it is sparse (--rows 1 would give it chunks)";
        return;
    }
    largest->sets_length = true;
    uint64_t rows = choose_chunk_rows(input, choices, largest->object);
    vec_foreach (choice, choices) {
        if (!joins_run(choice->object, largest->object))
            continue;
        choice->why_whole = why_not_chunks(choice->object);
        if (choice->why_whole == NULL && !is_a_run && is_sparse(choice))
            choice->why_whole = "it is sparse";
        if (choice->why_whole == NULL)
            choice->layout = json_pack("{so sb}", "rows",
                                       rows > 1 ? number_json(rows) : json_null(), "adopted", true);
    }
}

/* With a limit on every axis, HDF5's index has an entry for each tile that there could ever be. */
static bool limit_is_affordable(const struct choice *choice)
{
    const struct h5_object *object = choice->object;
    double possible = 1;
    for (unsigned axis = 0; axis < object->rank; axis++) {
        if (object->max_shape[axis] == UINT64_MAX)
            return true;
        possible *= (double)divide_up(object->max_shape[axis], object->tile[axis]);
    }
    double stored = 0;
    const struct tile *tile;
    table_foreach (tile, number, member_tiles(choice->member), 0, UINT64_MAX)
        stored++;
    return possible <= MAX(2 * stored, CHEAP_INDEX_ENTRIES);
}

/* The "hdf5" of a description: see h5/creation.h. */
static json_t *describe_creation(const struct choice *choice, bool as_value)
{
    const struct h5_object *object = choice->object;
    json_t *creation = json_deep_copy(object->creation);
    if (object->kind == H5_COMPACT)
        json_object_set_new(creation, "compact", json_true());
    if (as_value && object->kind != H5_CHUNKED)
        return creation;
    json_object_set_new(creation, "max_shape", text_shape_json(object->max_shape, object->rank));
    json_object_set_new(creation, "keeps_limit", json_boolean(limit_is_affordable(choice)));
    if (as_value) {
        json_object_set_new(creation, "tile", text_shape_json(object->tile, object->rank));
        json_object_set(creation, "filters", object->filters);
    }
    return creation;
}

static int describe_tiled(struct choice *choice, struct error *err)
{
    const struct h5_object *object = choice->object;
    json_t *description =
        json_pack("{ss sO so so sO so ss*}", "name", object->path, "type", object->type, "shape",
                  text_shape_json(object->shape, object->rank), "tile",
                  text_shape_json(object->tile, object->rank), "filters", object->filters, "fill",
                  text_base64_json(object->fill.items, object->fill.count), "compression",
                  codec_compression(object->filters));
    static const char *const keys[] = {"rows", "shared", "spans", "adopted"};
    for (size_t i = 0; i < COUNT_OF(keys); i++)
        json_object_set(description, keys[i], json_object_get(choice->layout, keys[i]));
    if (json_is_true(json_object_get(choice->layout, "grows")) && !rows_are(choice, "whole"))
        json_array_set_new(json_object_get(description, "shape"), 0, json_null());
    json_object_set_new(description, "hdf5", describe_creation(choice, false));
    int result = member_describe(choice->member, description, err);
    json_decref(description);
    if (result != 0)
        err->code = ERROR_UNSUPPORTED;
    else if (member_schema(choice->member)->shared && !may_share_tiles(object))
        return error_set(err, ERROR_UNSUPPORTED,
                         "chunks would share the tiles of /%s, whose filter only libhdf5 can undo. "
                         "A chunk's rows must be a multiple of %" PRIu64,
                         object->path, object->tile[0]);
    return result;
}

static int describe_value(const struct adoption_input *input, struct choice *choice,
                          struct error *err)
{
    json_t *value = NULL;
    if (h5_reader_value(input->reader, choice->object, &value, err) != 0)
        return error_wrap(err, "/%s cannot be kept", choice->object->path);
    json_t *description = json_pack("{ss so so}", "name", choice->object->path, "value", value,
                                    "hdf5", describe_creation(choice, true));
    int result = member_describe(choice->member, description, err);
    json_decref(description);
    return result;
}

static bool suits_header(const struct choice *choice)
{
    const struct h5_object *object = choice->object;
    bool was_value = choice->old != NULL && choice->old->schema->value != NULL;
    double limit = (double)(was_value && object->varying ? 32 * MIB : VALUE_SIZE);
    if (object->kind == H5_CONTIGUOUS)
        return array_size(object) <= limit;
    /* Every header then writes its tiles anew, through its filters. */
    double tiles_size = (double)object->element_size;
    for (unsigned axis = 0; axis < object->rank; axis++)
        tiles_size *=
            (double)(divide_up(object->shape[axis], object->tile[axis]) * object->tile[axis]);
    return object->varying && array_size(object) <= limit && tiles_size <= VALUE_TILES_SIZE &&
           codec_can_decode(&(struct schema){.filters = object->filters});
}

static bool has_tiles(const struct h5_object *object)
{
    return object->rank > 0 && object->kind != H5_COMPACT && array_size(object) > 0;
}

static int describe(const struct adoption_input *input, struct choice *choice, struct error *err)
{
    if (choice->layout == NULL) {
        if (!has_tiles(choice->object))
            return describe_value(input, choice, err);
        if (suits_header(choice) && describe_value(input, choice, err) == 0)
            return 0;
        error_clear(err);
        choice->layout = json_pack("{ss sb}", "rows", "whole", "adopted", true);
    }
    return describe_tiled(choice, err);
}

int layout_choose(const struct adoption_input *input, struct choices *choices, struct error *err)
{
    if (input->was_store && input->options->rows != 0)
        return error_set(err, ERROR_USAGE, "it was a store, and keeps its chunks: drop --rows");
    vec_foreach (object, input->objects) {
        if (object->kind == H5_GROUP)
            continue;
        struct choice choice = {.member = member_new(input->reader, object),
                                .object = object,
                                .old = input->old != NULL ? catalog_find(input->old, object->path)
                                                          : NULL};
        vec_push(choices, choice);
        if (has_tiles(object) && member_load_tiles(choice.member, err) != 0)
            return -1;
    }
    if (input->was_store) {
        vec_foreach (choice, choices)
            recall_layout(input, choice);
        pair_ragged(choices);
    } else {
        decide_foreign(input, choices);
    }
    vec_foreach (choice, choices) {
        if (describe(input, choice, err) != 0)
            return -1;
    }
    return 0;
}

void choices_free(struct choices *choices)
{
    vec_foreach (choice, choices) {
        json_decref(choice->layout);
        member_free(choice->member);
    }
    vec_free(choices);
}

const struct choice *choices_find(const struct choices *choices, const char *path)
{
    vec_foreach (choice, choices) {
        if (strcmp(choice->object->path, path) == 0)
            return choice;
    }
    return NULL;
}
