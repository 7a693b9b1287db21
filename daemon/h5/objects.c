#include "daemon/h5/objects.h"

#include "daemon/h5/creation.h"
#include "daemon/h5/grid.h"
#include "daemon/h5/marks.h"
#include "daemon/h5/types.h"
#include "daemon/h5/values.h"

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

static hid_t tiled_space(const struct snapshot_dataset *dataset)
{
    hsize_t shape[RANK_LIMIT];
    hsize_t limits[RANK_LIMIT];
    objects_shape(dataset->schema, dataset->length, shape);
    creation_limits(dataset->schema, shape, limits);
    return H5Screate_simple((int)dataset->schema->rank, shape, limits);
}

hid_t objects_create(struct image *image, const struct snapshot_dataset *dataset, hid_t space,
                     hid_t creation, struct error *err)
{
    const struct schema *schema = dataset->schema;
    SCOPED_ID type = schema->value != NULL ? value_type(schema->value) : type_build(schema->type);
    if (type < 0 || H5Pset_obj_track_times(creation, false) < 0 ||
        creation_set_fill(creation, type, schema) < 0)
        return library_fail(err, ERROR_UNSUPPORTED);
    hid_t object = H5Dcreate2(image->file, schema->name, type, space, image->link_options, creation,
                              H5P_DEFAULT);
    if (object < 0)
        return library_fail(err, ERROR_UNSUPPORTED);
    if (write_marked(object, dataset->attrs, marks_of_dataset(dataset), err) == 0)
        return object;
    library_close(&object);
    return H5I_INVALID_HID;
}

static int add_tiled(struct image *image, const struct snapshot_dataset *dataset, struct error *err)
{
    const struct schema *schema = dataset->schema;
    SCOPED_ID space = tiled_space(dataset);
    SCOPED_ID creation = H5Pcreate(H5P_DATASET_CREATE);
    if (space < 0 || creation_set_layout(creation, schema) < 0)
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
    SCOPED_ID creation = H5Pcreate(H5P_DATASET_CREATE);
    if (creation_set_layout(creation, schema) < 0)
        return library_fail(err, ERROR_UNSUPPORTED);
    SCOPED_ID space =
        H5Pget_layout(creation) == H5D_CHUNKED ? tiled_space(dataset) : value_space(schema->value);
    SCOPED_ID object = objects_create(image, dataset, space, creation, err);
    return object < 0 ? -1 : value_write_dataset(object, schema->value, err);
}

int objects_add_dataset(struct image *image, const struct snapshot_dataset *dataset,
                        struct error *err)
{
    if ((dataset->schema->value != NULL ? add_value : add_tiled)(image, dataset, err) != 0)
        return error_wrap(err, "/%s", dataset->schema->name);
    return 0;
}
