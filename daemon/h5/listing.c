#include "daemon/h5/listing.h"

#include "base/text.h"
#include "daemon/h5/creation.h"
#include "daemon/h5/tiles.h"
#include "daemon/h5/types.h"
#include "daemon/h5/values.h"
#include "daemon/h5/walk.h"

#define ELEMENT_SIZE_LIMIT (256 * MIB)

/* The first finding is the one to tell. */
static void note(char **finding, char *text)
{
    if (*finding == NULL)
        *finding = text;
    else
        free(text);
}

static void obstruct(struct h5_object *object, const char *what)
{
    note(&object->obstacle, memory_string(what));
}

/* libhdf5 has no error code for a version that it does not know, so only its words tell. */
static void note_reason(struct h5_object *object, const char *reason)
{
    if (strstr(reason, "version number for layout") != NULL ||
        strstr(reason, "version number for datatype") != NULL)
        object->later_format = true;
    else if (strstr(reason, "bad version # of encoded VDS") != NULL) /* as HDF5 2 writes it */
        obstruct(object, "a virtual dataset");
    else
        note(&object->damage, memory_string(reason));
}

static void note_failure(struct h5_object *object)
{
    char *reason = library_reason();
    note_reason(object, reason);
    free(reason);
}

static herr_t take_attribute(hid_t holder, const char *name, const H5A_info_t *info, void *context)
{
    (void)info;
    struct h5_object *object = context;
    struct error err = {0};
    json_t *value = NULL;
    SCOPED_ID attribute = H5Aopen(holder, name, H5P_DEFAULT);
    if (attribute < 0)
        return -1;
    if (value_read(attribute, &value, &err) == 0) {
        if (json_object_set_new(object->attrs, name, value) != 0)
            obstruct(object, "an attribute whose name is not UTF-8");
    } else if (err.code == ERROR_CORRUPT) {
        note(&object->damage, text_format("attribute \"%s\": %s", name, err.message));
    } else if (strcmp(name, "DIMENSION_LIST") == 0 || strcmp(name, "REFERENCE_LIST") == 0) {
        obstruct(object, "dimension scales");
    } else {
        note(&object->obstacle, text_format("%s in attribute \"%s\"", err.message, name));
    }
    error_clear(&err);
    return 0;
}

static void describe_layout(struct h5_object *object, hid_t dataset, hid_t creation)
{
    hsize_t tile[RANK_LIMIT] = {0};
    unsigned options = 0;
    H5D_layout_t layout = H5Pget_layout(creation);
    if (layout == H5D_CHUNKED) {
        object->kind = H5_CHUNKED;
        H5Pget_chunk(creation, RANK_LIMIT, tile);
        for (unsigned axis = 0; axis < object->rank; axis++)
            object->tile[axis] = MAX(tile[axis], 1);
        if (H5Pget_chunk_opts(creation, &options) >= 0 && options != 0)
            obstruct(object, "edge tiles that skip the filters");
    } else if (layout == H5D_COMPACT) {
        object->kind = H5_COMPACT;
    } else if (layout == H5D_CONTIGUOUS && H5Pget_external_count(creation) == 0) {
        object->kind = H5_CONTIGUOUS;
        haddr_t address = H5Dget_storage_size(dataset) > 0 ? H5Dget_offset(dataset) : HADDR_UNDEF;
        object->data_address = address == HADDR_UNDEF ? 0 : address;
        tiles_cut_contiguous(object);
    } else {
        obstruct(object, layout == H5D_VIRTUAL ? "a virtual dataset" : "data in another file");
    }
}

static bool attributes_are_ordered(hid_t creation)
{
    unsigned flags = 0;
    return H5Pget_attr_creation_order(creation, &flags) >= 0 && flags != 0;
}

static void describe_dataset(struct h5_object *object, hid_t dataset)
{
    SCOPED_ID type = H5Dget_type(dataset);
    SCOPED_ID creation = H5Dget_create_plist(dataset);
    /* Asking for the shape of a virtual dataset would open its sources. */
    if (creation >= 0 && H5Pget_layout(creation) == H5D_VIRTUAL) {
        describe_layout(object, dataset, creation);
        return;
    }
    SCOPED_ID space = H5Dget_space(dataset);
    hsize_t shape[RANK_LIMIT];
    hsize_t limits[RANK_LIMIT];
    int rank = H5Sget_simple_extent_dims(space, shape, limits);
    object->element_size = type_stored_size(type);
    if (creation < 0 || rank < 0 || object->element_size == 0 ||
        object->element_size > ELEMENT_SIZE_LIMIT) {
        note_failure(object);
        return;
    }
    object->rank = (unsigned)rank;
    for (int axis = 0; axis < rank; axis++) {
        object->shape[axis] = shape[axis];
        object->max_shape[axis] = limits[axis] == H5S_UNLIMITED ? UINT64_MAX : limits[axis];
    }
    object->varying = type_varies(type);
    object->type = type_describe(type);
    if (object->type == NULL)
        obstruct(object, "references");
    if (creation_describe(creation, type, object) < 0)
        note_failure(object);
    object->ordered = attributes_are_ordered(creation);
    describe_layout(object, dataset, creation);
}

static bool group_is_ordered(hid_t group)
{
    SCOPED_ID creation = H5Gget_create_plist(group);
    unsigned flags = 0;
    return (H5Pget_link_creation_order(creation, &flags) >= 0 && flags != 0) ||
           attributes_are_ordered(creation);
}

static void describe_group(struct h5_object *object, hid_t group, struct h5_walk *walk)
{
    object->kind = H5_GROUP;
    object->ordered = group_is_ordered(group);
    struct error err = {0};
    if (h5_walk_descend(walk, &err) != 0)
        note_reason(object, err.message);
    error_clear(&err);
}

static void describe_object(struct h5_object *object, struct h5_reader *reader, const char *path,
                            struct h5_walk *walk)
{
    free(library_reason());
    SCOPED_ID id = h5_reader_object(reader, path);
    if (id < 0 || H5Aiterate2(id, H5_INDEX_NAME, H5_ITER_INC, NULL, take_attribute, object) < 0)
        note_failure(object);
    if (id < 0)
        return;
    if (H5Oget_comment(id, NULL, 0) > 0)
        obstruct(object, "a comment");
    if (H5Iget_type(id) == H5I_DATASET)
        describe_dataset(object, id);
    else if (H5Iget_type(id) == H5I_GROUP)
        describe_group(object, id, walk);
    else
        obstruct(object, "a named type");
}

/* The root stands for the file. */
static void describe_file(struct h5_object *root, const struct draft *draft)
{
    if (draft_base(draft) > 0)
        obstruct(root, "a user block");
    if (draft_address_size(draft) != sizeof(uint64_t))
        obstruct(root, "addresses of another size than 8 bytes");
}

void h5_reader_list(struct h5_reader *reader, struct h5_objects *objects)
{
    static const char *const link_names[] = {[H5_LINK_REPEATED] = "a second name for one object",
                                             [H5_LINK_SOFT] = "a soft link",
                                             [H5_LINK_EXTERNAL] = "an external link"};
    LIBRARY_SCOPE;
    struct h5_walk *walk = h5_walk_new(reader, H5_EVERY_NAME);
    for (struct h5_link link; h5_walk_next(walk, &link);) {
        struct h5_object object = {.path = memory_string(link.path + 1),
                                   .kind = H5_OTHER,
                                   .address = link.address,
                                   .attrs = json_object()};
        if (objects->count == 0)
            describe_file(&object, h5_reader_draft(reader));
        if (link.kind != H5_LINK_FIRST)
            obstruct(&object, link_names[link.kind]);
        else if (strlen(object.path) > NAME_LIMIT) /* a damaged name could lead back for ever */
            obstruct(&object, "a name over the limit of 4096 bytes");
        else
            describe_object(&object, reader, link.path, walk);
        vec_push(objects, object);
    }
    h5_walk_free(walk);
}

void h5_objects_free(struct h5_objects *objects)
{
    vec_foreach (object, objects) {
        free(object->path);
        free(object->damage);
        free(object->obstacle);
        json_decref(object->attrs);
        json_decref(object->type);
        json_decref(object->filters);
        json_decref(object->creation);
        vec_free(&object->fill);
    }
    vec_free(objects);
}

int h5_reader_value(struct h5_reader *reader, const struct h5_object *dataset, json_t **value,
                    struct error *err)
{
    LIBRARY_SCOPE;
    SCOPED_ID id = h5_reader_object(reader, dataset->path);
    return id < 0 ? library_fail(err, ERROR_CORRUPT) : value_read(id, value, err);
}
