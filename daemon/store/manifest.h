/* The manifest as a file of checksummed JSON lines: see docs/format.md. What the operations in the
 * lines mean is not known here. For the commit thread. */
#ifndef STORE_MANIFEST_H
#define STORE_MANIFEST_H

#include "base/file.h"
#include "daemon/catalog/catalog.h"

#define FORMAT_VERSION 1
#define MANIFEST_SUFFIX ".manifest"

struct manifest {
    struct file file;
    uint64_t store_id;
    uint64_t next_line;  /* its sequence number */
    uint64_t size;       /* of the valid lines */
    uint64_t torn_size;  /* of the bad bytes after them */
    uint64_t base_size;  /* of what the last rewrite wrote */
    uint64_t reserved;   /* blocks are set aside up to here */
    uint64_t modified;   /* the file's time after our own last change */
    bool cannot_reserve; /* the file system sets no blocks aside: see room.c */
    uint64_t dropped;    /* the page cache was last dropped at this size */
};

/* Opens and locks the manifest. A second daemon gets ERROR_BUSY. */
int manifest_lock(struct manifest *manifest, struct io *io, const char *path, bool create,
                  struct error *err);

/* Gives `apply` each line in order. It stops at bad bytes that may be a torn tail, and fails at any
 * others. */
typedef int manifest_apply(void *context, uint64_t commit, const json_t *operations,
                           struct error *err);
int manifest_replay(struct manifest *manifest, manifest_apply *apply, void *context,
                    struct error *err);
/* Copies the torn tail to a new file, whose path the caller frees, and cuts it off. The path is
 * NULL if the disk has no room for the copy. */
int manifest_cut_tail(struct manifest *manifest, char **saved, struct error *err);

/* I6: fails if anyone else has deleted, replaced or changed the manifest. */
int manifest_check(struct manifest *manifest, struct error *err);
/* Sets room aside for a line with `size` bytes of operations. On a full disk, a margin is left for
 * the `urgent` lines that free space, publish and stop. */
int manifest_reserve(struct manifest *manifest, uint64_t size, bool urgent, struct error *err);
/* Durably appends a line. Each of the `operations` is followed by a comma. */
int manifest_append(struct manifest *manifest, uint64_t commit, const struct buffer *operations,
                    struct error *err);
/* Atomically replaces the manifest with a short one: the catalog, and then the `last` operations.
 * `shown` is the last commit that the file shows. After ERROR_NO_SPACE the old one is still in use.
 */
int manifest_rewrite(struct manifest *manifest, const struct catalog *catalog, uint64_t shown,
                     const struct buffer *last, struct error *err);

#endif
