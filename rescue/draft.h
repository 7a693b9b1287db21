/* A draft is an HDF5 file as it would be after a repair: its bytes on the disk, under changes that
 * are held in memory. Nothing here writes to the file. */
#ifndef RESCUE_DRAFT_H
#define RESCUE_DRAFT_H

#include "base/ranges.h"
#include "daemon/catalog/table.h"

#include <stdbool.h>

#define ADDRESS_NONE UINT64_MAX
/* No real address or size reaches this, so sums of a few cannot overflow. */
#define ADDRESS_LIMIT (UINT64_C(1) << 60)

/* Addresses count from the superblock, as those in the file do. */
struct draft {
    int fd;
    uint64_t base;       /* the superblock's offset, after any user block */
    uint64_t stored_end; /* of the bytes on the disk */
    uint64_t end;        /* with the changes */
    unsigned address_size, length_size;
    int read_error; /* the first errno; what could not be read was given as zeros */
    struct table pages;
    VEC(struct range) damage; /* where structures were looked for in vain */
    struct range cached;      /* around the array data that is still in the page cache */
    uint64_t cached_bytes;
};

/* Changed bytes, at an offset from the start of the file. */
struct patch {
    uint64_t offset;
    struct buffer bytes;
};

struct patches {
    struct patch *items;
    size_t count, capacity;
};

struct draft draft_open(int fd, uint64_t length);
void draft_close(struct draft *draft);

/* Whether the range lies on the disk. */
bool draft_holds(const struct draft *draft, uint64_t address, uint64_t size);
/* Past the end of the file there are zeros. */
void draft_read(struct draft *draft, uint64_t address, void *bytes, size_t size);
/* For array data: reads the disk alone, and keeps little in the page cache. Returns 0 or an errno,
 * which it does not record. */
int draft_read_data(struct draft *draft, uint64_t address, void *bytes, size_t size);
/* Adds to `damage`, unless the place is not on the disk. */
void draft_note_damage(struct draft *draft, uint64_t address, uint64_t size);
void draft_write(struct draft *draft, uint64_t address, const void *bytes, size_t size);
/* Puts bytes at the end and returns their address. */
uint64_t draft_append(struct draft *draft, const struct buffer *bytes);

/* What differs from the disk, by rising offset. */
struct patches draft_patches(struct draft *draft);
void patches_free(struct patches *patches);

#endif
