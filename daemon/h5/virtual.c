#include "daemon/h5/virtual.h"

#include "daemon/h5/marks.h"
#include "daemon/h5/objects.h"

/* `count` runs of `size` rows, one every `stride`. Striped shards then need one mapping each. */
struct stripes {
    uint64_t start, stride, count, size;
};

static struct stripes stripes_at(const struct ranges *rows, size_t first)
{
    const struct range *runs = rows->items + first;
    struct stripes stripes = {runs->start, range_size(*runs), 1, range_size(*runs)};
    if (first + 1 < rows->count)
        stripes.stride = runs[1].start - runs->start;
    while (first + stripes.count < rows->count && range_size(runs[stripes.count]) == stripes.size &&
           runs[stripes.count].start == stripes.start + stripes.count * stripes.stride)
        stripes.count++;
    return stripes;
}

static hid_t select_stripes(const struct schema *schema, uint64_t length, struct stripes stripes)
{
    hsize_t size[RANK_LIMIT];
    hsize_t start[RANK_LIMIT] = {stripes.start};
    hsize_t stride[RANK_LIMIT] = {stripes.stride};
    hsize_t count[RANK_LIMIT] = {stripes.count};
    objects_shape(schema, length, size);
    hid_t space = H5Screate_simple((int)schema->rank, size, NULL);
    size[0] = stripes.size;
    for (unsigned axis = 1; axis < schema->rank; axis++)
        stride[axis] = count[axis] = 1;
    if (H5Sselect_hyperslab(space, H5S_SELECT_SET, start, stride, count, size) >= 0)
        return space;
    library_close(&space);
    return H5I_INVALID_HID;
}

/* libhdf5 reads both names of a mapping as patterns. */
static char *escape_percent(const char *name)
{
    struct buffer text = {0};
    for (; *name != '\0'; name++)
        buffer_printf(&text, *name == '%' ? "%c%%" : "%c", *name);
    return text.items;
}

static herr_t map_share(hid_t creation, const struct snapshot_dataset *dataset,
                        const struct h5_share *share)
{
    char *file = escape_percent(share->file);
    char *name = escape_percent(dataset->schema->name);
    herr_t status = 0;
    for (size_t i = 0; status >= 0 && i < share->rows->count;) {
        struct stripes stripes = stripes_at(share->rows, i);
        i += stripes.count;
        SCOPED_ID from = select_stripes(dataset->schema, share->length, stripes);
        stripes.start += share->shift;
        SCOPED_ID to = select_stripes(dataset->schema, dataset->length, stripes);
        status = H5Pset_virtual(creation, to, file, name, from);
    }
    free(file);
    free(name);
    return status;
}

static int add_virtual(struct image *image, const struct snapshot_dataset *dataset,
                       const struct h5_share *shares, size_t count, struct error *err)
{
    hsize_t shape[RANK_LIMIT];
    objects_shape(dataset->schema, dataset->length, shape);
    SCOPED_ID space = H5Screate_simple((int)dataset->schema->rank, shape, NULL);
    SCOPED_ID creation = H5Pcreate(H5P_DATASET_CREATE);
    herr_t status = H5Pset_layout(creation, H5D_VIRTUAL);
    for (size_t i = 0; status >= 0 && i < count; i++)
        status = map_share(creation, dataset, &shares[i]);
    SCOPED_ID object = status < 0 ? library_fail(err, ERROR_UNSUPPORTED)
                                  : objects_create(image, dataset, space, creation, err);
    return object < 0 ? error_wrap(err, "/%s", dataset->schema->name) : 0;
}

int h5_build_virtual(const struct snapshot *snapshot, const struct h5_shares *shares,
                     uint64_t address, struct h5_header *header, struct error *err)
{
    LIBRARY_SCOPE;
    struct image image;
    bool good = image_create(&image, address, 0, err) == 0 &&
                objects_add_groups(&image, snapshot,
                                   marks_of_stitched_root(snapshot, shares->files), err) == 0;
    size_t next = 0;
    for (size_t i = 0; good && i < snapshot->datasets.count; i++) {
        const struct snapshot_dataset *dataset = &snapshot->datasets.items[i];
        size_t first = next;
        while (next < shares->count && shares->items[next].dataset == i)
            next++;
        if (dataset->schema->value != NULL)
            good = objects_add_dataset(&image, dataset, err) == 0;
        else
            good = add_virtual(&image, dataset, shares->items + first, next - first, err) == 0;
    }
    return image_finish(&image, good ? header : NULL, err);
}
