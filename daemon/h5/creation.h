/* What a foreign dataset was created with, beyond its type and shape. An adopted schema keeps it as
 * its "hdf5" object, so that every header shows it again:
 *
 *   "max_shape"        sizes, null where unlimited
 *   "keeps_limit"      whether that holds for axis 0 too; if absent, it does for whole arrays
 *   "fill"             base64 of a fill value that was given, or null if it was left undefined
 *   "fill_time"        an H5D_fill_time_t
 *   "tile", "filters"  of a chunked dataset that is kept as a value
 *   "compact"          true for a value that lay in its object header
 */
#ifndef H5_CREATION_H
#define H5_CREATION_H

#include "daemon/h5/library.h"
#include "daemon/h5/listing.h"

/* Sets the `filters`, `fill`, `fill_lost` and `creation` of a dataset whose type is known. */
herr_t creation_describe(hid_t creation, hid_t type, struct h5_object *dataset);

/* These set a property list from a schema: its tiles, filters or compactness, and its fill. */
herr_t creation_set_layout(hid_t creation, const struct schema *schema);
herr_t creation_set_fill(hid_t creation, hid_t type, const struct schema *schema);
/* The maxshape of a tiled dataset that now has `shape`. */
void creation_limits(const struct schema *schema, const hsize_t *shape, hsize_t *limits);

#endif
