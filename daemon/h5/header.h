/* Builds the HDF5 metadata of a snapshot in memory, with no I/O. Calls into h5/ may come from any
 * thread but the commit thread, and take turns.
 *
 * libhdf5 writes a new file through a driver of ours (image.h), which keeps the metadata in one run
 * of memory, and answers each request for a tile's space with the place where that tile already
 * lies. So every byte of a header is libhdf5's own, and no array data passes through it. Nothing
 * is kept from one header to the next: each follows from its snapshot alone. The way back, from any
 * HDF5 file, is reader.h. */
#ifndef H5_HEADER_H
#define H5_HEADER_H

#include "daemon/catalog/record.h"
#include "daemon/catalog/snapshot.h"

struct h5_header {
    uint8_t superblock[SUPERBLOCK_SIZE];
    void *bytes;   /* from memory_blocks, zero-padded to whole blocks; the caller frees it */
    uint64_t size; /* in whole blocks; does not depend on where the header lies */
    uint64_t end;  /* the superblock's end address: past these blocks and `data_end` */
};

/* Builds the header that is to lie at `address`, linking each tile as the snapshot gives it. */
int h5_build_header(const struct snapshot *snapshot, uint64_t address, struct h5_header *header,
                    struct error *err);

/* Trial builds, so that nothing is committed which would fail every later header: HDF5 has limits
 * of its own, such as 64 KiB for a type. The schema and the values must have been checked. */
int h5_check_schema(struct schema *schema, struct error *err);
int h5_check_attrs(json_t *attrs, struct error *err);

#endif
