#include "daemon/h5/objects.h"

#include "daemon/h5/creation.h"
#include "daemon/h5/grid.h"
#include "daemon/h5/marks.h"
#include "daemon/h5/types.h"
#include "daemon/h5/values.h"

/* libhdf5 makes an extensible array of blocks that start with this many entries. */
#define SMALLEST_INDEX_BLOCK 16
#define INDEX_ENTRY_SIZE 8
/* Several times what a B-tree takes: its first node, and then for each tile. */
#define AFFORDABLE_INDEX_SIZE (32 * KIB)
#define AFFORDABLE_SIZE_PER_TILE 256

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

/* A million runs are 16 MB, so they do not take the way through JSON. */
static int write_missing(hid_t object, const struct ranges *missing, struct error *err)
{
    if (missing->count == 0)
        return 0;
    SCOPED_ID space = H5Screate_simple(1, (hsize_t[]){2 * missing->count}, NULL);
    SCOPED_ID attribute =
        H5Acreate2(object, MARK_MISSING, H5T_STD_I64LE, space, H5P_DEFAULT, H5P_DEFAULT);
    if (attribute < 0)
        return library_fail(err, ERROR_UNSUPPORTED);
    void *pairs = mark_encode_ranges(missing);
    herr_t status = H5Awrite(attribute, H5T_STD_I64LE, pairs);
    free(pairs);
    return status < 0 ? library_fail(err, ERROR_UNSUPPORTED) : 0;
}

/* Writes the user's attributes and our own, which it releases. */
static int write_marked(hid_t object, json_t *attrs, json_t *marks, const struct ranges *missing,
                        struct error *err)
{
    json_object_update_missing(marks, attrs);
    if (missing->count > 0) /* an adopted whole array may have one from `repair` */
        json_object_del(marks, MARK_MISSING);
    int result = write_attributes(object, marks, err);
    json_decref(marks);
    return result == 0 ? write_missing(object, missing, err) : -1;
}

/* A group's attributes or a dataset, to be sorted for the image's branch. */
struct named {
    const char *path;
    void *object;
};

static int compare_paths(const void *a, const void *b)
{
    return strcmp(((const struct named *)a)->path, ((const struct named *)b)->path);
}

static int add_group(struct image *image, struct named named, hid_t creation, struct error *err)
{
    const char *name = NULL;
    hid_t parent = branch_reach(&image->branch, image->file, named.path, &name);
    SCOPED_ID group = H5Gcreate2(parent, name, image->link_options, creation, H5P_DEFAULT);
    if (group < 0)
        library_explain(err, ERROR_UNSUPPORTED);
    if (group < 0 || write_attributes(group, named.object, err) != 0)
        return error_wrap(err, "/%s", named.path);
    return 0;
}

int objects_add_groups(struct image *image, const struct snapshot *snapshot, json_t *marks,
                       struct error *err)
{
    int result = write_marked(image->file, json_object_get(snapshot->groups, ""), marks,
                              &snapshot->missing, err);
    VEC(struct named) groups = {0};
    const char *path;
    json_t *attrs;
    json_object_foreach (snapshot->groups, path, attrs) {
        if (path[0] != '\0')
            vec_push(&groups, (struct named){path, attrs});
    }
    if (groups.count > 0)
        qsort(groups.items, groups.count, sizeof *groups.items, compare_paths);
    SCOPED_ID creation = H5Pcreate(H5P_GROUP_CREATE);
    H5Pset_obj_track_times(creation, false);
    for (size_t i = 0; result == 0 && i < groups.count; i++)
        result = add_group(image, groups.items[i], creation, err);
    vec_free(&groups);
    return result;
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

/* An array has room for every tile of each block that it uses. Its blocks grow with the root of
 * their position, to 2 MiB for the highest numbers. */
static bool array_index_is_wasteful(const struct snapshot_dataset *dataset)
{
    uint64_t entries = 0;
    uint64_t block_end = 0;
    vec_foreach (tile, &dataset->tiles) {
        if (tile->number < block_end)
            continue;
        int level = 63 - __builtin_clzll(tile->number / SMALLEST_INDEX_BLOCK + 1);
        uint64_t block = (uint64_t)SMALLEST_INDEX_BLOCK << ((level + 1) / 2);
        block_end = (tile->number / block + 1) * block;
        entries += block;
    }
    return entries * INDEX_ENTRY_SIZE >
           AFFORDABLE_INDEX_SIZE + AFFORDABLE_SIZE_PER_TILE * dataset->tiles.count;
}

hid_t objects_create(struct image *image, const struct snapshot_dataset *dataset, hid_t space,
                     hid_t creation, struct error *err)
{
    const struct schema *schema = dataset->schema;
    SCOPED_ID type = schema->value != NULL ? value_type(schema->value) : type_build(schema->type);
    if (type < 0 || H5Pset_obj_track_times(creation, false) < 0 ||
        creation_set_fill(creation, type, schema) < 0)
        return library_fail(err, ERROR_UNSUPPORTED);
    const char *name = NULL;
    hid_t parent = branch_reach(&image->branch, image->file, schema->name, &name);
    hid_t object =
        H5Dcreate2(parent, name, type, space, image->link_options, creation, H5P_DEFAULT);
    if (object < 0)
        return library_fail(err, ERROR_UNSUPPORTED);
    if (write_marked(object, dataset->attrs, marks_of_dataset(dataset), &dataset->missing, err) ==
        0)
        return object;
    library_close(&object);
    return H5I_INVALID_HID;
}

static int add_tiled(struct image *image, const struct snapshot_dataset *dataset, struct error *err)
{
    const struct schema *schema = dataset->schema;
    SCOPED_ID space = tiled_space(dataset);
    SCOPED_ID creation = H5Pcreate(H5P_DATASET_CREATE);
    bool sparse = array_index_is_wasteful(dataset);
    if (space < 0 || creation_set_layout(creation, schema) < 0 ||
        (sparse && image_choose_index(image, true) < 0))
        return library_fail(err, ERROR_UNSUPPORTED);
    SCOPED_ID object = objects_create(image, dataset, space, creation, err);
    if (object < 0)
        return -1;
    if (sparse && image_choose_index(image, false) < 0)
        return library_fail(err, ERROR_UNSUPPORTED);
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

int objects_add_datasets(struct image *image, const struct snapshot *snapshot, struct error *err)
{
    VEC(struct named) datasets = {0};
    vec_foreach (dataset, &snapshot->datasets)
        vec_push(&datasets, (struct named){dataset->schema->name, dataset});
    if (datasets.count > 0)
        qsort(datasets.items, datasets.count, sizeof *datasets.items, compare_paths);
    int result = 0;
    for (size_t i = 0; result == 0 && i < datasets.count; i++)
        result = objects_add_dataset(image, datasets.items[i].object, err);
    vec_free(&datasets);
    return result;
}
