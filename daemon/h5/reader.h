/* The one reader of files that we may not have written. doctor, repair, adopt, stitch and a store's
 * start all see such a file through it. It takes no lock, and never writes to the disk.
 *
 * It has two parts, which read the same draft (daemon/format/draft.h). The lower part, in
 * daemon/format, says where things lie: the superblock, an object's header, each tile, the heaps.
 * It is our own because libhdf5 does not tell that, or not of a file that is damaged, unclosed or
 * of a later format. Where libhdf5 would refuse a file, the lower part can mend the draft first.
 * The upper part is libhdf5, which says what things mean, since it must mean the same to h5py: the
 * members of a group (walk.h), and types, shapes and values (listing.h). It also changes
 * attributes in the draft (edit.h). Tiles are found below, and libhdf5 only confirms their count
 * and size (tiles.h). The lower part decodes a shape, a type or an attribute itself only to check
 * or mend an object that libhdf5 may be unable to open.
 *
 * A reader is open to read or open to edit, and only one is open at a time. A bad file can crash
 * libhdf5 or make it spin, so use a reader in a child process. */
#ifndef H5_READER_H
#define H5_READER_H

#include "base/error.h"
#include "daemon/format/superblock.h"

struct h5_reader;

/* Each of these fails with ERROR_CORRUPT and libhdf5's reason, or with ERROR_UNAVAILABLE if `path`
 * cannot be opened. The arguments must outlive the reader. `progress` is as for a draft, and is not
 * called while libhdf5 goes in circles. */
int h5_reader_open_path(const char *path, void (*progress)(void), struct h5_reader **reader,
                        struct error *err);
int h5_reader_open(struct draft *draft, const struct superblock *superblock,
                   struct h5_reader **reader, struct error *err);
/* Lets libhdf5 write to the draft, except within `data`. */
int h5_reader_open_to_edit(struct draft *draft, const struct superblock *superblock,
                           const struct ranges *data, struct h5_reader **reader, struct error *err);
/* Shows libhdf5 what the lower part has changed in the draft. Close the reader even if it fails. */
int h5_reader_reload(struct h5_reader *reader, struct error *err);
/* Completes the edits in the draft, and tells whether libhdf5 tried to write within `data`. The
 * reader can then only be closed. */
int h5_reader_finish_edits(struct h5_reader *reader, bool *hit_data, struct error *err);
void h5_reader_close(struct h5_reader *reader);

/* Reads the file itself. */
int h5_reader_bytes(struct h5_reader *reader, void *bytes, size_t size, uint64_t address,
                    struct error *err);
/* What libhdf5 has read past the end that the superblock gave. */
const struct ranges *h5_reader_tail_reads(const struct h5_reader *reader);

/* Its lower part. */
struct draft *h5_reader_draft(const struct h5_reader *reader);
const struct superblock *h5_reader_superblock(const struct h5_reader *reader);

/* For the other files of the reader: its upper part, which is an hid_t. */
int64_t h5_reader_file(const struct h5_reader *reader);
/* libhdf5 would walk from the root for every path, which takes minutes in groups that lie deep.
 * The first call says where a group lies. The second gives a new hid_t for the group that holds
 * `path`, or else for the root, and sets `*rest` to the way on from there. */
void h5_reader_note_group(struct h5_reader *reader, const char *path, uint64_t address);
int64_t h5_reader_approach(struct h5_reader *reader, const char *path, const char **rest);
/* Opens the object at `path`, as a new hid_t. */
int64_t h5_reader_object(struct h5_reader *reader, const char *path);
/* Records in the draft that what libhdf5 read last is damaged. */
void h5_reader_note_damage(struct h5_reader *reader);

#endif
