/* This folder is the lower part of the one reader of foreign files, which daemon/h5/reader.h
 * explains. It parses HDF5's structures byte by byte, and so can read what libhdf5 refuses: a
 * superblock with a write flag, a layout of a later version, the remains of a broken chunk index.
 * Every parser takes its bytes through fields.h, which checks the bounds, and visits no place
 * twice, so no file can make it read astray or loop.
 *
 * A draft is the file as those parsers and libhdf5 see it: its bytes on the disk, under changes
 * that are held in memory. Nothing here writes to the file. Addresses count from the superblock,
 * as those in the file do. A draft is for one thread. */
#ifndef FORMAT_DRAFT_H
#define FORMAT_DRAFT_H

#include "base/ranges.h"

#include <stdbool.h>

#define ADDRESS_NONE UINT64_MAX
/* No real address or size reaches this, so sums of a few cannot overflow. */
#define ADDRESS_LIMIT (UINT64_C(1) << 60)

struct draft;

/* Changed bytes, at an offset from the start of the file. */
struct patch {
    uint64_t offset;
    struct buffer bytes;
};

struct patches {
    struct patch *items;
    size_t count, capacity;
};

/* The descriptor stays the caller's. `progress`, which may be NULL, is called often while work on
 * the draft advances. */
struct draft *draft_open(int fd, uint64_t length, void (*progress)(void));
/* The same for a file that it opens to read, and later closes. NULL, with errno, on a failure. */
struct draft *draft_open_path(const char *path, void (*progress)(void));
void draft_close(struct draft *draft);
/* Drops the changes, the noted damage and the base, so that it is as when it was opened. */
void draft_reset(struct draft *draft);
int draft_descriptor(const struct draft *draft);
void draft_stop_readahead(const struct draft *draft);
void draft_progress(const struct draft *draft);

/* What the superblock says: its own offset after any user block, and the sizes of fields. */
void draft_set_base(struct draft *draft, uint64_t base);
void draft_set_field_sizes(struct draft *draft, unsigned address_size, unsigned length_size);
uint64_t draft_base(const struct draft *draft);
unsigned draft_address_size(const struct draft *draft);
unsigned draft_length_size(const struct draft *draft);

/* The end of the bytes on the disk, and the end with the changes. */
uint64_t draft_stored_end(const struct draft *draft);
uint64_t draft_end(const struct draft *draft);
/* Moves the latter to `end`, unless it lies further already. */
void draft_extend(struct draft *draft, uint64_t end);
/* Whether the range lies on the disk. A structure elsewhere is lost, whatever a repair has put in
 * its place, except while draft_trust_changes is on. */
bool draft_holds(const struct draft *draft, uint64_t address, uint64_t size);
void draft_trust_changes(struct draft *draft, bool on);
/* The first address from `from` on that is not in a hole of the file, and the first that is. If the
 * file system cannot tell, there are no holes. */
uint64_t draft_next_data(const struct draft *draft, uint64_t from);
uint64_t draft_next_hole(const struct draft *draft, uint64_t from);

/* Gives zeros past the end of the file, and for what the disk fails to read. Returns 0 or an errno,
 * and keeps the first of those for draft_read_error. */
int draft_read(struct draft *draft, uint64_t address, void *bytes, size_t size);
int draft_read_error(const struct draft *draft);
void draft_note_read_error(struct draft *draft, int failure);
/* For array data: reads the disk alone, and keeps little in the page cache. Returns 0 or an errno,
 * which it does not record. */
int draft_read_data(struct draft *draft, uint64_t address, void *bytes, size_t size);

/* Records that a structure was looked for in vain, unless the place is not on the disk. */
void draft_note_damage(struct draft *draft, uint64_t address, uint64_t size);
/* Those places, in the order of their finding. They last until the next one is recorded. */
const struct range *draft_damage(const struct draft *draft, size_t *count);
/* Keeps only the first `count`, after a trial of something that may never have been a structure. */
void draft_limit_damage(struct draft *draft, size_t count);

void draft_write(struct draft *draft, uint64_t address, const void *bytes, size_t size);
/* Puts bytes at the end and returns their address. */
uint64_t draft_append(struct draft *draft, const struct buffer *bytes);

/* What differs from the disk, by rising offset. */
struct patches draft_patches(struct draft *draft);
void patches_free(struct patches *patches);

#endif
