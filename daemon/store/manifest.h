/* The manifest as a file of checksummed JSON lines: see docs/format.md. One thread at a time.
 *
 * Each line is synced before the next is written, so a crash can tear only the last. Its lock makes
 * the daemon the store's one owner, and goes with it when it is rewritten under the same name. */
#ifndef STORE_MANIFEST_H
#define STORE_MANIFEST_H

#include "daemon/catalog/record.h"
#include "daemon/store/scan.h"

#define MANIFEST_SUFFIX ".manifest"
/* Follows that, while a manifest is being written to replace another. */
#define MANIFEST_DRAFT_SUFFIX ".new"

/* Its file is closed at first. */
struct manifest *manifest_new(void);
void manifest_free(struct manifest *manifest);

struct file *manifest_file(struct manifest *manifest);
/* As the last scan found them, and later writes have made them. */
const struct manifest_lines *manifest_lines(const struct manifest *manifest);

/* Opens and locks the file. A second daemon gets ERROR_BUSY. */
int manifest_lock(struct manifest *manifest, struct io *io, const char *path, bool create,
                  struct error *err);
/* scan_manifest, of the file as it is now. */
int manifest_scan(struct manifest *manifest, line_visitor *visit, void *context, struct error *err);
/* Copies the torn tail to a new file, whose path the caller frees, and cuts it off. The path is
 * NULL if the disk has no room for the copy. */
int manifest_cut_tail(struct manifest *manifest, char **saved, struct error *err);

/* I6: fails if anyone else has deleted, replaced or changed the manifest. */
int manifest_check(struct manifest *manifest, struct error *err);
/* Sets room aside for a line with `size` bytes of operations. On a full disk, a margin is left for
 * the `urgent` lines that free space, publish and stop. */
int manifest_reserve(struct manifest *manifest, uint64_t size, bool urgent, struct error *err);
/* False once that has shown that the file system sets no blocks aside: see room.h. */
bool manifest_can_reserve(const struct manifest *manifest);
/* Durably appends a line. Each of the `operations` is followed by a comma. If that lengthens the
 * file, up to `padding` bytes follow it. The sync of a line that fits those has less to write. */
int manifest_append(struct manifest *manifest, uint64_t commit, const struct buffer *operations,
                    uint64_t padding, struct error *err);
/* Cuts the padding off, if it can. */
void manifest_unpad(struct manifest *manifest);
/* A rewrite keeps a store's format version, unless this has been called. */
void manifest_allow_upgrade(struct manifest *manifest);
/* Whether the next rewrite would raise the version. */
bool manifest_awaits_upgrade(const struct manifest *manifest);
/* Atomically replaces the manifest with a short one: the catalog, and then the `last` records.
 * `shown` is the last commit that the file shows. After ERROR_NO_SPACE the old one is still in use.
 */
int manifest_rewrite(struct manifest *manifest, const struct catalog *catalog, uint64_t shown,
                     const struct record *last, size_t last_count, struct error *err);
/* The same with a file of the same bytes. */
int manifest_replace_by_copy(struct manifest *manifest, struct error *err);

#endif
