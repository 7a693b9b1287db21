/* A new HDF5 file whose metadata is kept in memory, and whose tiles already lie elsewhere. */
#ifndef H5_IMAGE_H
#define H5_IMAGE_H

#include "daemon/h5/branch.h"
#include "daemon/h5/driver.h"
#include "daemon/h5/header.h"

struct image {
    struct medium medium;
    hid_t file;
    hid_t link_options;
    struct branch branch;
    uint64_t address, data_end;
    struct buffer bytes; /* what is to lie at `address` */
    uint8_t superblock[SUPERBLOCK_SIZE];
    const struct snapshot_tile *unplaced, *unwritten; /* the tile that is being linked */
};

/* No tile may end after `data_end`. Call image_finish even if this fails. */
int image_create(struct image *image, uint64_t address, uint64_t data_end, struct error *err);
/* Whether the datasets that are created from now on index their tiles in a B-tree, as HDF5 1.8 did,
 * or in an array. */
herr_t image_choose_index(struct image *image, bool tree);
/* Enters a tile, whose first element is at `origin`, in the index of a dataset. */
int image_link(struct image *image, hid_t dataset, const hsize_t *origin,
               const struct snapshot_tile *tile, struct error *err);
/* Closes the file and gives its header, or discards it if `header` is NULL. */
int image_finish(struct image *image, struct h5_header *header, struct error *err);

#endif
