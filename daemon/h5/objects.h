/* Creates the groups and datasets of a snapshot in an image. */
#ifndef H5_OBJECTS_H
#define H5_OBJECTS_H

#include "daemon/h5/image.h"

/* Adds the groups of a snapshot, and gives the root its attributes and `marks`, which it releases.
 */
int objects_add_groups(struct image *image, const struct snapshot *snapshot, json_t *marks,
                       struct error *err);
/* Adds all its datasets, or one. */
int objects_add_datasets(struct image *image, const struct snapshot *snapshot, struct error *err);
int objects_add_dataset(struct image *image, const struct snapshot_dataset *dataset,
                        struct error *err);

/* For a dataset that is laid out in another way: its shape, and its creation with the type, fill
 * value and attributes. objects_create gives the open dataset, or a negative identifier. */
void objects_shape(const struct schema *schema, uint64_t length, hsize_t *shape);
hid_t objects_create(struct image *image, const struct snapshot_dataset *dataset, hid_t space,
                     hid_t creation, struct error *err);

#endif
