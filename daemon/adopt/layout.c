/* Decides which datasets have chunks and how large those are, and gives each its schema. */
#include "daemon/adopt/adoption.h"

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

static bool rows_are(const struct member *member, const char *word)
{
    const char *rows = json_string_value(json_object_get(member->layout, "rows"));
    return rows != NULL && strcmp(rows, word) == 0;
}

static void recall_layout(const struct adoption *adoption, struct member *member)
{
    const struct h5_object *object = member->object;
    if (why_not_chunks(object) != NULL)
        return;
    char *text = mark_parse_text(json_object_get(object->attrs, MARK_LAYOUT));
    json_t *layout = text != NULL ? json_loads(text, 0, NULL) : NULL;
    free(text);
    member->marked = json_is_object(layout);
    if (member->marked)
        member->layout = json_incref(layout);
    else if (member->old != NULL && dataset_has_chunks(member->old) &&
             catalog_length(member->old, catalog_total(adoption->old)) == object->shape[0])
        member->layout = marks_layout(member->old->schema); /* h5py replaced it, or its marks */
    json_decref(layout);
}

/* A ragged dataset and its spans mean nothing without each other. */
static void pair_ragged(struct adoption *adoption)
{
    json_t *paired = json_object();
    vec_foreach (member, &adoption->members) {
        if (!rows_are(member, "ragged"))
            continue;
        char *name = text_format("%s_spans", member->object->path);
        struct member *spans = member_find(adoption, name);
        const char *type = spans != NULL ? json_string_value(spans->object->type) : NULL;
        if (type != NULL && strcmp(type, "<i8") == 0 && spans->object->rank == 2 &&
            spans->object->shape[1] == 2 && spans->object->tile[1] == 2 &&
            json_is_true(json_object_get(spans->layout, "spans")) &&
            json_is_null(json_object_get(spans->layout, "rows"))) {
            member->spans = spans;
            json_object_set_new(paired, name, json_true());
        }
        free(name);
    }
    vec_foreach (member, &adoption->members) {
        if (rows_are(member, "ragged")
                ? member->spans == NULL
                : json_object_get(member->layout, "spans") != NULL &&
                      json_object_get(paired, member->object->path) == NULL) {
            json_decref(member->layout);
            member->layout = NULL;
            member->why_whole = "a ragged dataset and its spans need each other";
        }
    }
    json_decref(paired);
}

static struct member *largest_array(struct adoption *adoption)
{
    struct member *largest = NULL;
    vec_foreach (member, &adoption->members) {
        if (why_not_chunks(member->object) == NULL &&
            (largest == NULL || array_size(member->object) > array_size(largest->object)))
            largest = member;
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

static uint64_t choose_chunk_rows(struct adoption *adoption, const struct h5_object *largest)
{
    if (adoption->options.rows != 0)
        return adoption->options.rows;
    uint64_t rows = 1;
    vec_foreach (member, &adoption->members) {
        const struct h5_object *object = member->object;
        if (joins_run(object, largest) && why_not_chunks(object) == NULL &&
            rows % object->tile[0] != 0 && !may_share_tiles(object)) {
            rows = common_multiple(rows, object->tile[0]);
            adopt_notice(adoption,
                         "A chunk must cover whole tiles of /%s, for their filter or size.",
                         object->path);
        }
    }
    if (largest->shape[0] / rows <= SINGLE_ROW_LIMIT)
        return rows;
    adopt_notice(adoption, "Chunks have several rows, since there are so many. --rows overrides.");
    uint64_t step = common_multiple(rows, largest->tile[0]);
    return divide_up(largest->shape[0] / (SINGLE_ROW_LIMIT / 4), step) * step;
}

/* A run that stopped leaves few rows half stored. Where most are, the writer meant it. */
static bool is_sparse(const struct member *member)
{
    const struct h5_object *object = member->object;
    uint64_t columns = 1;
    for (unsigned axis = 1; axis < object->rank; axis++)
        columns *= divide_up(object->shape[axis], object->tile[axis]);
    uint64_t band = UINT64_MAX;
    uint64_t in_band = 0;
    uint64_t bands = 0;
    uint64_t full = 0;
    const struct tile *tile;
    table_foreach (tile, number, &member->tiles, 0, UINT64_MAX) {
        in_band = number / columns == band ? in_band + 1 : 1;
        band = number / columns;
        bands += in_band == 1;
        full += in_band == columns;
    }
    return bands - full > MAX(full, 1) && json_object_get(object->attrs, MARK_MISSING) == NULL;
}

static void decide_foreign(struct adoption *adoption)
{
    struct member *largest = largest_array(adoption);
    if (largest == NULL)
        return;
    bool is_a_run = adoption_excludes(adoption) || adoption->options.rows != 0;
    if (!is_a_run && is_sparse(largest)) {
        largest->why_whole = "it is sparse (--rows 1 would give it chunks)";
        return;
    }
    adoption->largest = largest;
    uint64_t rows = choose_chunk_rows(adoption, largest->object);
    vec_foreach (member, &adoption->members) {
        if (!joins_run(member->object, largest->object))
            continue;
        member->why_whole = why_not_chunks(member->object);
        if (member->why_whole == NULL && !is_a_run && is_sparse(member))
            member->why_whole = "it is sparse";
        if (member->why_whole == NULL)
            member->layout = json_pack("{so sb}", "rows",
                                       rows > 1 ? number_json(rows) : json_null(), "adopted", true);
    }
}

static json_t *sizes_json(const uint64_t *sizes, unsigned rank)
{
    json_t *json = json_array();
    for (unsigned axis = 0; axis < rank; axis++)
        json_array_append_new(json,
                              sizes[axis] == UINT64_MAX ? json_null() : number_json(sizes[axis]));
    return json;
}

/* With a limit on every axis, HDF5's index has an entry for each tile that there could ever be. */
static bool limit_is_affordable(const struct member *member)
{
    const struct h5_object *object = member->object;
    double possible = 1;
    for (unsigned axis = 0; axis < object->rank; axis++) {
        if (object->max_shape[axis] == UINT64_MAX)
            return true;
        possible *= (double)divide_up(object->max_shape[axis], object->tile[axis]);
    }
    double stored = 0;
    const struct tile *tile;
    table_foreach (tile, number, &member->tiles, 0, UINT64_MAX)
        stored++;
    return possible <= MAX(2 * stored, CHEAP_INDEX_ENTRIES);
}

/* The "hdf5" of a description: see h5/creation.h. */
static json_t *describe_creation(const struct member *member, bool as_value)
{
    const struct h5_object *object = member->object;
    json_t *creation = json_deep_copy(object->creation);
    if (object->kind == H5_COMPACT)
        json_object_set_new(creation, "compact", json_true());
    if (as_value && object->kind != H5_CHUNKED)
        return creation;
    json_object_set_new(creation, "max_shape", sizes_json(object->max_shape, object->rank));
    json_object_set_new(creation, "keeps_limit", json_boolean(limit_is_affordable(member)));
    if (as_value) {
        json_object_set_new(creation, "tile", sizes_json(object->tile, object->rank));
        json_object_set(creation, "filters", object->filters);
    }
    return creation;
}

static int describe_tiled(struct member *member, struct error *err)
{
    const struct h5_object *object = member->object;
    char *fill = text_base64(object->fill.items, object->fill.count);
    json_t *description =
        json_pack("{ss sO so so sO ss ss*}", "name", object->path, "type", object->type, "shape",
                  sizes_json(object->shape, object->rank), "tile",
                  sizes_json(object->tile, object->rank), "filters", object->filters, "fill", fill,
                  "compression", codec_compression(object->filters));
    free(fill);
    static const char *const keys[] = {"rows", "shared", "spans", "adopted"};
    for (size_t i = 0; i < COUNT_OF(keys); i++)
        json_object_set(description, keys[i], json_object_get(member->layout, keys[i]));
    if (json_is_true(json_object_get(member->layout, "grows")) && !rows_are(member, "whole"))
        json_array_set_new(json_object_get(description, "shape"), 0, json_null());
    json_object_set_new(description, "hdf5", describe_creation(member, false));
    int result = schema_parse(description, &member->schema, err);
    json_decref(description);
    if (result != 0)
        err->code = ERROR_UNSUPPORTED;
    else if (member->schema->shared && !may_share_tiles(object))
        return error_set(err, ERROR_UNSUPPORTED,
                         "chunks would share the tiles of /%s, whose filter only libhdf5 can undo. "
                         "A chunk's rows must be a multiple of %" PRIu64,
                         object->path, object->tile[0]);
    return result;
}

static int describe_value(struct adoption *adoption, struct member *member, struct error *err)
{
    json_t *value = NULL;
    if (h5_reader_value(adoption->reader, member->object, &value, err) != 0)
        return error_wrap(err, "/%s cannot be kept", member->object->path);
    json_t *description = json_pack("{ss so so}", "name", member->object->path, "value", value,
                                    "hdf5", describe_creation(member, true));
    int result = schema_parse(description, &member->schema, err);
    json_decref(description);
    return result;
}

static bool suits_header(const struct member *member)
{
    const struct h5_object *object = member->object;
    bool was_value = member->old != NULL && member->old->schema->value != NULL;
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

static int describe(struct adoption *adoption, struct member *member, struct error *err)
{
    if (member->layout == NULL) {
        if (!has_tiles(member->object))
            return describe_value(adoption, member, err);
        if (suits_header(member) && describe_value(adoption, member, err) == 0)
            return 0;
        error_clear(err);
        member->layout = json_pack("{ss sb}", "rows", "whole", "adopted", true);
    }
    return describe_tiled(member, err);
}

int adopt_choose_layouts(struct adoption *adoption, struct error *err)
{
    if (adoption->was_store && adoption->options.rows != 0)
        return error_set(err, ERROR_USAGE, "it was a store, and keeps its chunks: drop --rows");
    vec_foreach (member, &adoption->members) {
        if (has_tiles(member->object) &&
            h5_reader_tiles(adoption->reader, member->object, &member->tiles, err) != 0)
            return error_wrap(err, "/%s", member->object->path);
    }
    if (adoption->was_store) {
        vec_foreach (member, &adoption->members)
            recall_layout(adoption, member);
        pair_ragged(adoption);
    } else {
        decide_foreign(adoption);
    }
    vec_foreach (member, &adoption->members) {
        if (describe(adoption, member, err) != 0)
            return -1;
    }
    return 0;
}
