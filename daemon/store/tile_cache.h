/* The shared tiles that the commit thread is filling, so that many small chunks cost one write. */
#ifndef STORE_TILE_CACHE_H
#define STORE_TILE_CACHE_H

#include "base/file.h"
#include "daemon/catalog/dataset.h"
#include "daemon/store/pool.h"

struct cached_tile {
    uint64_t address;
    size_t size;
    char *plain;        /* whole blocks */
    struct range dirty; /* bytes of `plain` that the file lacks */
};

/* Reads a tile's plain bytes into `plain`, which is from memory_blocks. For any thread. */
int tile_load(struct file *file, const struct schema *schema, const struct tile *tile, char *plain,
              struct error *err);

struct tile_cache *tile_cache_new(struct file *file, struct pool *pool);
void tile_cache_free(struct tile_cache *cache);

/* Gives a tile as it is stored, or a new one of fill at `address` if `tile` is NULL. The entry
 * lasts until the next call on the cache. ERROR_CORRUPT means that this tile cannot be read; any
 * other error that another could not be written. */
int tile_cache_get(struct tile_cache *cache, const struct schema *schema, const struct tile *tile,
                   uint64_t address, struct cached_tile **entry, struct error *err);
/* Forgets the entry that tile_cache_get gave last. It is written by the next flush at the latest.
 */
int tile_cache_retire(struct tile_cache *cache, struct error *err);
int tile_cache_flush(struct tile_cache *cache, struct error *err);
/* Forgets, without writing them, the tiles that lie in `blocks`. */
void tile_cache_forget(struct tile_cache *cache, const struct ranges *blocks);

#endif
