#include "daemon/store/tile_cache.h"

#include "daemon/h5/codec.h"

/* Few enough to search one by one. */
#define MOST_ENTRIES 256
#define RUN_SIZE MIB

struct tile_cache {
    struct file *file;
    struct pool *pool;
    uint64_t size;
    VEC(struct cached_tile) entries; /* the most recently used last */
    struct range run;                /* neighbouring blocks that wait to be written in one call */
    char *run_bytes;
};

int tile_load(struct file *file, const struct schema *schema, const struct tile *tile, char *plain,
              struct error *err)
{
    if (tile->mask == schema_plain_mask(schema))
        return file_read_any(file, plain, tile->size, tile->address, err);
    char *stored = memory_blocks(tile->size);
    int result = file_read_any(file, stored, tile->size, tile->address, err);
    if (result == 0)
        result = codec_decode(schema, tile->mask, stored, tile->size, plain, err);
    free(stored);
    return result;
}

struct tile_cache *tile_cache_new(struct file *file, struct pool *pool)
{
    struct tile_cache *cache = memory_zeroed(sizeof *cache);
    cache->file = file;
    cache->pool = pool;
    cache->run_bytes = memory_blocks(RUN_SIZE);
    return cache;
}

static void remove_entry(struct tile_cache *cache, size_t at)
{
    cache->size -= cache->entries.items[at].size;
    free(cache->entries.items[at].plain);
    vec_erase(&cache->entries, at, 1);
}

void tile_cache_free(struct tile_cache *cache)
{
    while (cache->entries.count > 0)
        remove_entry(cache, cache->entries.count - 1);
    vec_free(&cache->entries);
    free(cache->run_bytes);
    free(cache);
}

static int write_blocks(struct tile_cache *cache, const char *bytes, struct range blocks,
                        struct error *err)
{
    if (file_write(cache->file, bytes, range_size(blocks), blocks.start, err) == 0)
        return 0;
    err->code = ERROR_STORAGE; /* commits in the catalog depend on these bytes */
    return -1;
}

static int write_run(struct tile_cache *cache, struct error *err)
{
    struct range run = cache->run;
    cache->run = (struct range){0, 0};
    return write_blocks(cache, cache->run_bytes, run, err);
}

/* I1: the blocks at either end are rewritten with their committed bytes unchanged. */
static int write_entry(struct tile_cache *cache, struct cached_tile *entry, struct error *err)
{
    if (range_size(entry->dirty) == 0)
        return 0;
    uint64_t start = block_floor(entry->dirty.start);
    struct range blocks = {entry->address + start, entry->address + block_ceil(entry->dirty.stop)};
    entry->dirty = (struct range){0, 0};
    if (blocks.start != cache->run.stop || blocks.stop - cache->run.start > RUN_SIZE) {
        if (write_run(cache, err) != 0)
            return -1;
        if (range_size(blocks) > RUN_SIZE)
            return write_blocks(cache, entry->plain + start, blocks, err);
        cache->run.start = blocks.start;
    }
    memcpy(cache->run_bytes + (blocks.start - cache->run.start), entry->plain + start,
           range_size(blocks));
    cache->run.stop = blocks.stop;
    return 0;
}

static int evict(struct tile_cache *cache, size_t at, struct error *err)
{
    int result = write_entry(cache, &cache->entries.items[at], err);
    remove_entry(cache, at);
    return result;
}

static int load_entry(struct tile_cache *cache, const struct schema *schema,
                      const struct tile *tile, struct cached_tile *entry, struct error *err)
{
    while (cache->entries.count > 0 && (cache->entries.count >= MOST_ENTRIES ||
                                        cache->size + entry->size > pool_tile_share(cache->pool)))
        if (evict(cache, 0, err) != 0)
            return -1;
    if (tile != NULL && range_size(range_overlap(cache->run, tile_blocks(tile))) > 0 &&
        write_run(cache, err) != 0)
        return -1;
    entry->plain = memory_blocks(entry->size);
    memset(entry->plain + entry->size, 0, block_ceil(entry->size) - entry->size);
    if (tile == NULL) {
        schema_fill(schema, entry->plain, entry->size);
        entry->dirty = (struct range){0, entry->size};
    } else if (tile_load(cache->file, schema, tile, entry->plain, err) != 0) {
        free(entry->plain);
        err->code = ERROR_CORRUPT;
        return -1;
    }
    cache->size += entry->size;
    return 0;
}

int tile_cache_get(struct tile_cache *cache, const struct schema *schema, const struct tile *tile,
                   uint64_t address, struct cached_tile **entry, struct error *err)
{
    struct cached_tile found = {.address = tile != NULL ? tile->address : address,
                                .size = schema->tile_size};
    size_t after = tile != NULL ? cache->entries.count : 0;
    while (after > 0 && (cache->entries.items[after - 1].address != found.address ||
                         cache->entries.items[after - 1].size != found.size))
        after--;
    if (after > 0) {
        found = cache->entries.items[after - 1];
        vec_erase(&cache->entries, after - 1, 1);
    } else if (load_entry(cache, schema, tile, &found, err) != 0) {
        return -1;
    }
    vec_push(&cache->entries, found);
    *entry = &cache->entries.items[cache->entries.count - 1];
    return 0;
}

int tile_cache_retire(struct tile_cache *cache, struct error *err)
{
    return evict(cache, cache->entries.count - 1, err);
}

int tile_cache_flush(struct tile_cache *cache, struct error *err)
{
    vec_foreach (entry, &cache->entries)
        if (write_entry(cache, entry, err) != 0)
            return -1;
    return write_run(cache, err);
}

void tile_cache_forget(struct tile_cache *cache, const struct ranges *blocks)
{
    for (size_t at = cache->entries.count; at-- > 0;)
        if (ranges_contain(blocks, cache->entries.items[at].address))
            remove_entry(cache, at);
}
