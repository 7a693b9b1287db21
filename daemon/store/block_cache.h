/* The blocks of the shared tiles that the commit thread is filling. Changes wait here, so that many
 * small chunks cost one write, and a chunk that shares a block with another seldom costs a read.
 *
 * Each call takes any range of the file's bytes. ERROR_CORRUPT means that those cannot be read, and
 * any other error that other blocks could not be written. */
#ifndef STORE_BLOCK_CACHE_H
#define STORE_BLOCK_CACHE_H

#include "base/file.h"
#include "base/ranges.h"
#include "daemon/store/pool.h"

struct block_cache *block_cache_new(struct file *file, struct pool *pool);
void block_cache_free(struct block_cache *cache);

int block_cache_read(struct block_cache *cache, void *bytes, struct range place, struct error *err);
/* The file gets the bytes at the next flush, or sooner. I1: the rest of the blocks at either end is
 * written back unchanged. */
int block_cache_write(struct block_cache *cache, const void *bytes, struct range place,
                      struct error *err);
/* Reads what such a write would have to. */
int block_cache_prepare_write(struct block_cache *cache, struct range place, struct error *err);
/* Says that these blocks need not be kept once they are written. */
void block_cache_retire(struct block_cache *cache, struct range place);
/* Writes every change, without a sync. */
int block_cache_flush(struct block_cache *cache, struct error *err);
/* Forgets blocks without writing them. */
void block_cache_forget(struct block_cache *cache, struct range place);

#endif
