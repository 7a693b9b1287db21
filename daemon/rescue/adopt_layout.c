/* Decides which datasets have chunks and how large those are, and gives each its schema. */
#include "daemon/rescue/adoption.h"

#include "daemon/h5/codec.h"
#include "daemon/h5/marks.h"
#include "proto/text.h"

#include <inttypes.h>

/* A whole array within these limits moves into the header, where clients can read any type. */
#define VALUE_SIZE (64 * KIB)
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

static const struct h5_object *largest_array(const struct adoption *adoption)
{
    const struct h5_object *largest = NULL;
    for (size_t i = 0; i < adoption->members.count; i++) {
        const struct h5_object *object = adoption->members.items[i].object;
        if (why_not_chunks(object) == NULL &&
            (largest == NULL || array_size(object) > array_size(largest)))
            largest = object;
    }
    return largest;
}

static uint64_t common_multiple(uint64_t a, uint64_t b)
{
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

/* `repair` cuts lost rows off the end of the datasets that share a length. They come back as
 * missing chunks, or the run would look complete. */
static void restore_lost_rows(struct adoption *adoption, const struct h5_object *largest)
{
    struct ranges lost = {0};
    uint64_t length = largest->shape[0];
    mark_parse_ranges(json_object_get(largest->attrs, MARK_MISSING), &lost);
    uint64_t planned = ranges_end(&lost);
    vec_free(&lost);
    vec_foreach (object, &adoption->objects) {
        if (why_not_chunks(object) == NULL && object->shape[0] == length)
            planned = MIN(planned, object->kind == H5_CHUNKED ? object->max_shape[0] : 0);
    }
    vec_foreach (object, &adoption->objects) {
        if (planned > length && why_not_chunks(object) == NULL && object->shape[0] == length)
            object->shape[0] = planned;
    }
}

static void decide_foreign(struct adoption *adoption)
{
    const struct h5_object *largest = largest_array(adoption);
    if (largest == NULL)
        return;
    restore_lost_rows(adoption, largest);
    uint64_t rows = choose_chunk_rows(adoption, largest);
    vec_foreach (member, &adoption->members) {
        if (!joins_run(member->object, largest))
            continue;
        member->why_whole = why_not_chunks(member->object);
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
    if (json_is_true(json_object_get(member->layout, "adopted")))
        json_object_set_new(
            description, "hdf5",
            json_pack("{so}", "max_shape", sizes_json(object->max_shape, object->rank)));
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
    json_t *description = json_pack("{ss so}", "name", member->object->path, "value", value);
    int result = schema_parse(description, &member->schema, err);
    json_decref(description);
    return result;
}

static int describe(struct adoption *adoption, struct member *member, struct error *err)
{
    const struct h5_object *object = member->object;
    if (member->layout == NULL) {
        bool has_tiles = object->rank > 0 && object->kind != H5_COMPACT && array_size(object) > 0;
        bool was_value = member->old != NULL && member->old->schema->value != NULL;
        bool suits_header =
            (object->kind == H5_CONTIGUOUS || object->varying) &&
            array_size(object) <= (double)(was_value && object->varying ? 32 * MIB : VALUE_SIZE);
        if (!has_tiles)
            return describe_value(adoption, member, err);
        if (suits_header && describe_value(adoption, member, err) == 0)
            return 0;
        error_clear(err);
        member->layout = json_pack("{ss sb}", "rows", "whole", "adopted", true);
    }
    if (describe_tiled(member, err) != 0)
        return -1;
    if (h5_reader_tiles(adoption->reader, object, &member->tiles, err) != 0)
        return error_wrap(err, "/%s", object->path);
    return 0;
}

int adopt_choose_layouts(struct adoption *adoption, struct error *err)
{
    if (adoption->was_store && adoption->options.rows != 0)
        return error_set(err, ERROR_USAGE, "it was a store, and keeps its chunks: drop --rows");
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
