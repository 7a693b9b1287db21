/* Finds the objects of a file, and says what each one is. */
#include "daemon/h5/reader_private.h"

#include "base/endian.h"
#include "base/text.h"
#include "daemon/h5/creation.h"
#include "daemon/h5/types.h"
#include "daemon/h5/values.h"

#define ELEMENT_SIZE_LIMIT (256 * MIB)

struct listing {
    struct h5_reader *reader;
    struct h5_objects *objects;
    struct ranges seen; /* addresses */
    const char *parent;
};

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

static void note_failure(struct h5_object *object)
{
    char *reason = library_reason();
    if (strstr(reason, "version number for layout") != NULL ||
        strstr(reason, "version number for datatype") != NULL) {
        object->later_format = true;
        free(reason);
    } else if (strstr(reason, "bad version # of encoded VDS") != NULL) { /* as HDF5 2 writes it */
        obstruct(object, "a virtual dataset");
        free(reason);
    } else {
        note(&object->damage, reason);
    }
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

static herr_t take_link(hid_t group, const char *name, const H5L_info_t *info, void *context)
{
    (void)group;
    struct listing *listing = context;
    struct h5_object object = {
        .path = text_format("%s%s%s", listing->parent, *listing->parent != '\0' ? "/" : "", name),
        .kind = H5_OTHER,
        .attrs = json_object(),
    };
    if (info->type != H5L_TYPE_HARD) {
        obstruct(&object, info->type == H5L_TYPE_SOFT ? "a soft link" : "an external link");
    } else {
        object.address = load64(&info->u); /* an address, or a token that starts with one */
        if (ranges_contain(&listing->seen, object.address))
            obstruct(&object, "a second name for one object");
        ranges_add(&listing->seen, (struct range){object.address, object.address + 1});
    }
    vec_push(listing->objects, object);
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

static void examine(struct listing *listing, size_t index)
{
    struct h5_object *object = &listing->objects->items[index];
    const char *path = *object->path != '\0' ? object->path : "/";
    free(library_reason());
    SCOPED_ID id = H5Oopen(listing->reader->file, path, H5P_DEFAULT);
    if (id < 0 || H5Aiterate2(id, H5_INDEX_NAME, H5_ITER_INC, NULL, take_attribute, object) < 0)
        note_failure(object);
    if (id < 0)
        return;
    if (H5Oget_comment(id, NULL, 0) > 0)
        obstruct(object, "a comment");
    if (H5Iget_type(id) == H5I_DATASET) {
        describe_dataset(object, id);
    } else if (H5Iget_type(id) == H5I_GROUP) {
        object->kind = H5_GROUP;
        object->ordered = group_is_ordered(id);
        listing->parent = object->path;
        /* This moves the objects. */
        if (H5Literate(id, H5_INDEX_NAME, H5_ITER_INC, NULL, take_link, listing) < 0)
            note_failure(&listing->objects->items[index]);
    } else {
        obstruct(object, "a named type");
    }
}

static struct h5_object describe_root(hid_t file)
{
    struct h5_object root = {.path = memory_string(""), .kind = H5_OTHER, .attrs = json_object()};
    H5O_info_t info;
#if H5_VERSION_GE(1, 12, 0)
    if (H5Oget_info3(file, &info, H5O_INFO_BASIC) >= 0)
        root.address = load64(&info.token);
#else
    if (H5Oget_info2(file, &info, H5O_INFO_BASIC) >= 0)
        root.address = info.addr;
#endif
    SCOPED_ID creation = H5Fget_create_plist(file);
    hsize_t user_block = 0;
    size_t address_size = 0;
    if (H5Pget_userblock(creation, &user_block) >= 0 && user_block > 0)
        obstruct(&root, "a user block");
    if (H5Pget_sizes(creation, &address_size, NULL) >= 0 && address_size != sizeof(uint64_t))
        obstruct(&root, "addresses of another size than 8 bytes");
    return root;
}

void h5_reader_list(struct h5_reader *reader, struct h5_objects *objects)
{
    library_enter();
    struct listing listing = {.reader = reader, .objects = objects};
    struct h5_object root = describe_root(reader->file);
    ranges_add(&listing.seen, (struct range){root.address, root.address + 1});
    vec_push(objects, root);
    for (size_t i = 0; i < objects->count; i++) {
        reader_progress(reader);
        struct h5_object *object = &objects->items[i];
        /* A damaged name could lead back to a parent for ever. */
        if (strlen(object->path) > NAME_LIMIT)
            obstruct(object, "a name over the limit of 4096 bytes");
        if (i == 0 || object->obstacle == NULL)
            examine(&listing, i);
    }
    vec_free(&listing.seen);
    library_leave();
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
