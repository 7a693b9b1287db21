#include "daemon/h5/creation.h"

#include "base/text.h"
#include "daemon/h5/types.h"

#define READ_PARAMS_LIMIT 256 /* H5Pget_filter2 gives no more */
#define SET_PARAMS_LIMIT 4096

static json_t *describe_filters(hid_t creation)
{
    json_t *filters = json_array();
    for (int i = 0; i < H5Pget_nfilters(creation); i++) {
        unsigned values[READ_PARAMS_LIMIT];
        size_t count = COUNT_OF(values);
        int id = H5Pget_filter2(creation, (unsigned)i, NULL, &count, values, 0, NULL, NULL);
        if (id < 0 || count > COUNT_OF(values)) {
            json_decref(filters);
            return NULL;
        }
        json_t *params = json_array();
        for (size_t k = 0; k < count; k++)
            json_array_append_new(params, json_integer(values[k]));
        json_array_append_new(filters, json_pack("{si so}", "id", id, "params", params));
    }
    return filters;
}

static bool is_varying_text(hid_t type)
{
    return H5Tget_class(type) == H5T_STRING && H5Tis_variable_str(type) > 0;
}

static herr_t describe_given_fill(hid_t creation, hid_t type, struct h5_object *dataset)
{
    if (!dataset->varying) {
        if (H5Pget_fill_value(creation, type, dataset->fill.items) < 0)
            return -1;
        return json_object_set_new(dataset->creation, "fill",
                                   text_base64_json(dataset->fill.items, dataset->fill.count));
    }
    char *text = NULL;
    dataset->fill_lost = !is_varying_text(type) || H5Pget_fill_value(creation, type, &text) < 0;
    if (text != NULL)
        json_object_set_new(dataset->creation, "fill", text_base64_json(text, strlen(text)));
    H5free_memory(text);
    return 0;
}

herr_t creation_describe(hid_t creation, hid_t type, struct h5_object *dataset)
{
    size_t size = dataset->element_size;
    dataset->fill = (struct buffer){memory_zeroed(size), size, size};
    dataset->filters = describe_filters(creation);
    dataset->creation = json_object();
    H5D_fill_value_t state = H5D_FILL_VALUE_DEFAULT;
    H5D_fill_time_t time = H5D_FILL_TIME_IFSET;
    if (dataset->filters == NULL || H5Pfill_value_defined(creation, &state) < 0 ||
        H5Pget_fill_time(creation, &time) < 0)
        return -1;
    /* Files of HDF5 1.6 pair these two, which libhdf5 no longer creates. */
    if (state == H5D_FILL_VALUE_UNDEFINED && time == H5D_FILL_TIME_ALLOC)
        time = H5D_FILL_TIME_IFSET;
    if (time != H5D_FILL_TIME_IFSET)
        json_object_set_new(dataset->creation, "fill_time", json_integer(time));
    if (state == H5D_FILL_VALUE_UNDEFINED)
        json_object_set_new(dataset->creation, "fill", json_null());
    if (state != H5D_FILL_VALUE_USER_DEFINED || dataset->type == NULL)
        return 0;
    return describe_given_fill(creation, type, dataset);
}

static const json_t *kept(const struct schema *schema, const char *key)
{
    return json_object_get(json_object_get(schema->json, "hdf5"), key);
}

/* An optional filter need not be installed here. */
static herr_t set_filter(hid_t creation, const json_t *filter)
{
    const json_t *params = json_object_get(filter, "params");
    unsigned values[SET_PARAMS_LIMIT];
    size_t count = json_array_size(params);
    if (count > COUNT_OF(values))
        return -1;
    for (size_t i = 0; i < count; i++)
        values[i] = (unsigned)json_integer_value(json_array_get(params, i));
    H5Z_filter_t id = (H5Z_filter_t)json_integer_value(json_object_get(filter, "id"));
    return H5Pset_filter(creation, id, H5Z_FLAG_OPTIONAL, count, values);
}

static hsize_t tile_side(const struct schema *schema, unsigned axis)
{
    if (schema->value == NULL)
        return schema->tile[axis];
    return (hsize_t)json_integer_value(json_array_get(kept(schema, "tile"), axis));
}

herr_t creation_set_layout(hid_t creation, const struct schema *schema)
{
    if (schema->value != NULL && kept(schema, "tile") == NULL)
        return json_is_true(kept(schema, "compact")) ? H5Pset_layout(creation, H5D_COMPACT) : 0;
    hsize_t tile[RANK_LIMIT];
    for (unsigned axis = 0; axis < schema->rank; axis++)
        tile[axis] = tile_side(schema, axis);
    const json_t *filters = schema->value == NULL ? schema->filters : kept(schema, "filters");
    herr_t status = H5Pset_chunk(creation, (int)schema->rank, tile);
    for (size_t i = 0; status >= 0 && i < json_array_size(filters); i++)
        status = set_filter(creation, json_array_get(filters, i));
    return status;
}

static herr_t set_given_fill(hid_t creation, hid_t type, const json_t *base64)
{
    struct buffer bytes = {0};
    herr_t status = -1;
    if (text_parse_base64(base64, &bytes) && is_varying_text(type)) {
        buffer_add(&bytes, "", 1);
        status = H5Pset_fill_value(creation, type, &bytes.items);
    } else if (!type_varies(type) && bytes.count == H5Tget_size(type)) {
        status = H5Pset_fill_value(creation, type, bytes.items);
    }
    vec_free(&bytes);
    return status;
}

/* Even whether there is a fill value matters: the scale-offset filter decodes by it. */
herr_t creation_set_fill(hid_t creation, hid_t type, const struct schema *schema)
{
    const json_t *time = kept(schema, "fill_time");
    if (time != NULL && H5Pset_fill_time(creation, (H5D_fill_time_t)json_integer_value(time)) < 0)
        return -1;
    const json_t *fill = kept(schema, "fill");
    if (json_is_null(fill))
        return H5Pset_fill_value(creation, type, NULL);
    if (fill != NULL)
        return set_given_fill(creation, type, fill);
    /* Zeros are HDF5's default, which also suits elements too large for a fill value. */
    for (size_t i = 0; i < schema->fill.count; i++) {
        if (schema->fill.items[i] != 0)
            return type_varies(type) ? -1 : H5Pset_fill_value(creation, type, schema->fill.items);
    }
    return 0;
}

/* A fixed axis 0 costs index space for every tile that is yet to come. */
static bool first_axis_is_limited(const struct schema *schema, hsize_t length)
{
    const json_t *keeps = kept(schema, "keeps_limit");
    if (keeps == NULL)
        return schema->layout == LAYOUT_WHOLE;
    /* A producer may have declared another length since. */
    const json_t *limit = json_array_get(kept(schema, "max_shape"), 0);
    return json_is_true(keeps) && !schema->grows && length <= (hsize_t)json_integer_value(limit);
}

void creation_limits(const struct schema *schema, const hsize_t *shape, hsize_t *limits)
{
    for (unsigned axis = 0; axis < schema->rank; axis++) {
        const json_t *limit = json_array_get(kept(schema, "max_shape"), axis);
        /* libhdf5 lets a tile overhang the limit only of an empty axis. */
        hsize_t least = shape[axis] > 0 ? MAX(shape[axis], tile_side(schema, axis)) : 0;
        if (json_is_null(limit) || (axis == 0 && !first_axis_is_limited(schema, shape[0])))
            limits[axis] = H5S_UNLIMITED;
        else
            limits[axis] = MAX(least, (hsize_t)json_integer_value(limit));
    }
}
