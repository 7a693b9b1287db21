/* HDF5's filters, applied to one tile without libhdf5. Safe on any thread. */
#ifndef H5_CODEC_H
#define H5_CODEC_H

#include "daemon/catalog/schema.h"

/* Passes a plain tile through every filter into `out`, which has room for `tile_size` bytes.
 * Returns the size, or 0 if the tile does not shrink or the dataset has no filters that we write.
 */
size_t codec_encode(const struct schema *schema, const void *plain, void *out);
/* Gives the `tile_size` plain bytes of a stored tile. Fails with ERROR_CORRUPT for bad bytes, and
 * with ERROR_UNSUPPORTED for a filter that we do not read. */
int codec_decode(const struct schema *schema, uint16_t mask, const void *stored, size_t size,
                 void *plain, struct error *err);
/* The same for a tile that may hold fewer bytes than `tile_size`. Gives how many it does. */
int codec_unfilter(const struct schema *schema, uint16_t mask, const void *stored, size_t size,
                   void *plain, size_t *plain_size, struct error *err);
/* Whether codec_decode reads every filter of the dataset. Shared tiles need that. */
bool codec_can_decode(const struct schema *schema);
/* "gzip", "zstd" or "lzf" if a list of filters has that one, and otherwise NULL. */
const char *codec_compression(const json_t *filters);

#endif
