#include "daemon/h5/header.h"

#include "daemon/h5/marks.h"
#include "daemon/h5/objects.h"
#include "daemon/h5/types.h"

/* The copies of tiles with gaps may lie past the snapshot's own end. */
static uint64_t end_of_tiles(const struct snapshot *snapshot)
{
    uint64_t end = snapshot->data_end;
    vec_foreach (dataset, &snapshot->datasets) {
        vec_foreach (tile, &dataset->tiles)
            end = MAX(end, tile->address + tile->size);
    }
    return end;
}

int h5_build_header(const struct snapshot *snapshot, uint64_t address, struct h5_header *header,
                    struct error *err)
{
    LIBRARY_SCOPE;
    struct image image;
    bool good = image_create(&image, address, end_of_tiles(snapshot), err) == 0 &&
                objects_add_groups(&image, snapshot, marks_of_root(snapshot), err) == 0 &&
                objects_add_datasets(&image, snapshot, err) == 0;
    return image_finish(&image, good ? header : NULL, err);
}

static int try_snapshot(struct snapshot *snapshot, struct error *err)
{
    struct h5_header header = {0};
    int result = h5_build_header(snapshot, BLOCK, &header, err);
    free(header.bytes);
    json_decref(snapshot->groups);
    return result == 0 ? 0 : error_wrap(err, "HDF5 cannot hold this");
}

/* libhdf5 would write an attribute's type with its size cut to 16 bits, and then parse the result.
 * It does check a type that is stored by itself. H5Tencode uses an older, longer form. */
static int check_type_size(const json_t *type, struct error *err)
{
    LIBRARY_SCOPE;
    bool fits = true;
    SCOPED_ID built = type_build(type);
    size_t size = 0;
    if (built >= 0 && H5Tencode(built, NULL, &size) >= 0 && size > UINT16_MAX) {
        struct image image;
        fits = image_create(&image, BLOCK, 0, err) == 0 &&
               H5Tcommit_anon(image.file, built, H5P_DEFAULT, H5P_DEFAULT) >= 0;
        image_finish(&image, NULL, err);
    }
    return fits ? 0
                : error_set(err, ERROR_LIMIT,
                            "its type is over HDF5's limit of 64 KiB for describing one. Use fewer "
                            "fields or members, or shorter names");
}

int h5_check_attrs(json_t *attrs, struct error *err)
{
    const char *name;
    json_t *value;
    json_object_foreach (attrs, name, value) {
        if (check_type_size(json_object_get(value, "type"), err) != 0)
            return error_wrap(err, "attribute \"%s\"", name);
    }
    return try_snapshot(&(struct snapshot){.groups = json_pack("{sO}", "", attrs)}, err);
}

int h5_check_schema(struct schema *schema, struct error *err)
{
    if (check_type_size(schema->type, err) != 0)
        return error_wrap(err, "dataset \"%s\"", schema->name);
    struct snapshot_dataset dataset = {.schema = schema, .length = schema->shape[0]};
    struct snapshot snapshot = {.groups = json_object(), .datasets = {&dataset, 1, 1}};
    for (const char *end = schema->name; (end = strchr(end, '/')) != NULL; end++)
        json_object_setn_new(snapshot.groups, schema->name, (size_t)(end - schema->name),
                             json_object());
    return try_snapshot(&snapshot, err);
}
