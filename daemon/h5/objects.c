#include "daemon/h5/objects.h"

#include "daemon/h5/grid.h"
#include "daemon/h5/marks.h"
#include "daemon/h5/types.h"
#include "daemon/h5/values.h"

#define FILTER_PARAMS_LIMIT 4096

static int write_attributes(hid_t object, json_t *attrs, struct error *err)
{
    const char *name;
    json_t *value;
    json_object_foreach (attrs, name, value) {
        if (value_write_attribute(object, name, value, err) != 0)
            return error_wrap(err, "attribute \"%s\"", name);
    }
    return 0;
}

/* Writes the user's attributes and our own, which it releases. */
static int write_marked(hid_t object, json_t *attrs, json_t *marks, struct error *err)
{
    json_object_update_missing(marks, attrs);
    int result = write_attributes(object, marks, err);
    json_decref(marks);
    return result;
}

int objects_add_groups(struct image *image, json_t *groups, json_t *marks, struct error *err)
{
    if (write_marked(image->file, json_object_get(groups, ""), marks, err) != 0)
        return -1;
    SCOPED_ID creation = H5Pcreate(H5P_GROUP_CREATE);
    H5Pset_obj_track_times(creation, false);
    const char *path;
    json_t *attrs;
    json_object_foreach (groups, path, attrs) {
        if (path[0] == '\0')
            continue;
        SCOPED_ID group = H5Gcreate2(image->file, path, image->link_options, creation, H5P_DEFAULT);
        if (group < 0)
            library_explain(err, ERROR_UNSUPPORTED);
        if (group < 0 || write_attributes(group, attrs, err) != 0)
            return error_wrap(err, "/%s", path);
    }
    return 0;
}

void objects_shape(const struct schema *schema, uint64_t length, hsize_t *shape)
{
    for (unsigned axis = 0; axis < schema->rank; axis++)
        shape[axis] = axis == 0 && schema->layout != LAYOUT_WHOLE ? length : schema->shape[axis];
}

/* A fixed axis 0 would cost index space for every tile that is yet to come. */
static hid_t tiled_space(const struct snapshot_dataset *dataset)
{
    const struct schema *schema = dataset->schema;
    const json_t *adopted = json_object_get(json_object_get(schema->json, "hdf5"), "max_shape");
    hsize_t shape[RANK_LIMIT];
    hsize_t limits[RANK_LIMIT];
    objects_shape(schema, dataset->length, shape);
    for (unsigned axis = 0; axis < schema->rank; axis++) {
        const json_t *limit = json_array_get(adopted, axis);
        if (json_is_null(limit) || (axis == 0 && schema->layout != LAYOUT_WHOLE))
            limits[axis] = H5S_UNLIMITED;
        else
            limits[axis] =
                MAX(MAX(shape[axis], schema->tile[axis]), (hsize_t)json_integer_value(limit));
    }
    return H5Screate_simple((int)schema->rank, shape, limits);
}

/* An optional filter need not be installed here. */
static herr_t set_filter(hid_t creation, const json_t *filter)
{
    const json_t *params = json_object_get(filter, "params");
    unsigned values[FILTER_PARAMS_LIMIT];
    size_t count = json_array_size(params);
    if (count > COUNT_OF(values))
        return -1;
    for (size_t i = 0; i < count; i++)
        values[i] = (unsigned)json_integer_value(json_array_get(params, i));
    H5Z_filter_t id = (H5Z_filter_t)json_integer_value(json_object_get(filter, "id"));
    return H5Pset_filter(creation, id, H5Z_FLAG_OPTIONAL, count, values);
}

static herr_t set_tiling(hid_t creation, const struct schema *schema)
{
    hsize_t tile[RANK_LIMIT];
    for (unsigned axis = 0; axis < schema->rank; axis++)
        tile[axis] = schema->tile[axis];
    herr_t status = H5Pset_chunk(creation, (int)schema->rank, tile);
    for (size_t i = 0; status >= 0 && i < json_array_size(schema->filters); i++)
        status = set_filter(creation, json_array_get(schema->filters, i));
    return status;
}

/* Zeros are HDF5's default, which also suits elements too large for a fill value. */
static herr_t set_fill(hid_t creation, hid_t type, const struct schema *schema)
{
    for (size_t i = 0; i < schema->fill.count; i++) {
        if (schema->fill.items[i] != 0)
            return type_varies(type) ? -1 : H5Pset_fill_value(creation, type, schema->fill.items);
    }
    return 0;
}

static hid_t with_attributes(hid_t object, const struct snapshot_dataset *dataset,
                             struct error *err)
{
    if (object >= 0 && write_marked(object, dataset->attrs, marks_of_dataset(dataset), err) == 0)
        return object;
    library_close(&object);
    return H5I_INVALID_HID;
}

hid_t objects_create(struct image *image, const struct snapshot_dataset *dataset, hid_t space,
                     hid_t creation, struct error *err)
{
    const struct schema *schema = dataset->schema;
    SCOPED_ID type = type_build(schema->type);
    if (type < 0 || H5Pset_obj_track_times(creation, false) < 0 ||
        set_fill(creation, type, schema) < 0)
        return library_fail(err, ERROR_UNSUPPORTED);
    hid_t object = H5Dcreate2(image->file, schema->name, type, space, image->link_options, creation,
                              H5P_DEFAULT);
    return object < 0 ? library_fail(err, ERROR_UNSUPPORTED)
                      : with_attributes(object, dataset, err);
}

static int add_tiled(struct image *image, const struct snapshot_dataset *dataset, struct error *err)
{
    const struct schema *schema = dataset->schema;
    SCOPED_ID space = tiled_space(dataset);
    SCOPED_ID creation = H5Pcreate(H5P_DATASET_CREATE);
    if (space < 0 || set_tiling(creation, schema) < 0)
        return library_fail(err, ERROR_UNSUPPORTED);
    SCOPED_ID object = objects_create(image, dataset, space, creation, err);
    if (object < 0)
        return -1;
    vec_foreach (tile, &dataset->tiles) {
        hsize_t origin[RANK_LIMIT];
        grid_origin(schema->rank, schema->shape, schema->tile, tile->number, origin);
        if (image_link(image, object, origin, tile, err) != 0)
            return -1;
    }
    return 0;
}

static int add_value(struct image *image, const struct snapshot_dataset *dataset, struct error *err)
{
    const struct schema *schema = dataset->schema;
    SCOPED_ID object = with_attributes(
        value_write_dataset(image->file, schema->name, image->link_options, schema->value, err),
        dataset, err);
    return object < 0 ? -1 : 0;
}

int objects_add_dataset(struct image *image, const struct snapshot_dataset *dataset,
                        struct error *err)
{
    if ((dataset->schema->value != NULL ? add_value : add_tiled)(image, dataset, err) != 0)
        return error_wrap(err, "/%s", dataset->schema->name);
    return 0;
}
