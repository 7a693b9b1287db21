/* Our own attributes, as values. They say what is missing, and bring back a store that has lost
 * its manifest. */
#ifndef H5_MARKS_H
#define H5_MARKS_H

#include "daemon/catalog/snapshot.h"

#define MARK_PREFIX "h5writerd_"
/* On the root. The total and the fingerprint are there only if they are known. */
#define MARK_STORE MARK_PREFIX "store_id"          /* sixteen hex digits */
#define MARK_COMMIT MARK_PREFIX "commit"           /* int64 */
#define MARK_TOTAL MARK_PREFIX "total"             /* int64 */
#define MARK_FINGERPRINT MARK_PREFIX "fingerprint" /* JSON text */
#define MARK_COMPLETE MARK_PREFIX "complete"       /* bool */
/* On the root of a stitched file, in place of the store id and the commit: int64, how many. */
#define MARK_SHARDS MARK_PREFIX "shards"
/* On the root and on datasets, unless there are none: int64 first, last, first, last, ... */
#define MARK_MISSING MARK_PREFIX "missing"
/* On datasets with tiles: the JSON text of marks_layout. */
#define MARK_LAYOUT MARK_PREFIX "layout"

/* Whether an attribute is one of these, which every header writes afresh. */
bool mark_is_ours(const char *name);

/* What HDF5 cannot say of a dataset: "rows" as in its definition, and those of "grows", "shared",
 * "spans", "adopted" and "compression" that are set. */
json_t *marks_layout(const struct schema *schema);

/* The elements of a MARK_MISSING, which the caller frees. */
void *mark_encode_ranges(const struct ranges *set);
/* New objects of all the other attributes. */
json_t *marks_of_root(const struct snapshot *snapshot);
json_t *marks_of_stitched_root(const struct snapshot *snapshot, uint64_t shards);
json_t *marks_of_dataset(const struct snapshot_dataset *dataset);

/* These read one attribute's value, which may be NULL, and are false or NULL unless it has the
 * form that we write. The caller frees the text. */
bool mark_parse_number(const json_t *value, uint64_t *number);
bool mark_parse_ranges(const json_t *value, struct ranges *set);
char *mark_parse_text(const json_t *value);
/* False unless the attributes of a root name a store and a commit. */
bool marks_parse_store(const json_t *attrs, uint64_t *store_id, uint64_t *commit);

#endif
