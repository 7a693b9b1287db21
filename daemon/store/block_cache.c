#include "daemon/store/block_cache.h"

#include "base/hash.h"
#include "base/list.h"

#include <assert.h>

#define RUN_SIZE MIB /* the most that one call reads or writes */
#define FEWEST_BLOCKS 16
#define BLOCKS_PER_BUCKET 2

struct block {
    struct link in_list; /* of the clean, the dirty or the spare ones */
    struct link in_bucket;
    uint64_t address;
    bool dirty, retired;
    char bytes[BLOCK];
};

/* Memory for direct I/O. It grows only as needed, since hundreds of stores may be open. */
struct run_buffer {
    char *bytes;
    size_t size;
};

struct block_cache {
    struct file *file;
    struct pool *pool;
    VEC(struct link) buckets;
    struct link clean; /* the most recently used last */
    struct link dirty, spare;
    size_t count; /* in all three lists */
    size_t limit;
    struct run_buffer read_run, write_run;
};

static char *run_of_size(struct run_buffer *run, size_t size)
{
    if (run->size < size) {
        free(run->bytes);
        run->size = MIN(MAX(size, 2 * run->size), RUN_SIZE);
        run->bytes = memory_blocks(run->size);
    }
    return run->bytes;
}

static size_t block_limit(struct pool *pool)
{
    return MAX(pool_tile_share(pool) / BLOCK, FEWEST_BLOCKS);
}

struct block_cache *block_cache_new(struct file *file, struct pool *pool)
{
    struct block_cache *cache = memory_zeroed(sizeof *cache);
    *cache = (struct block_cache){file, pool, .limit = block_limit(pool)};
    vec_reserve(&cache->buckets, cache->limit / BLOCKS_PER_BUCKET);
    while (cache->buckets.count < cache->limit / BLOCKS_PER_BUCKET)
        list_init(&cache->buckets.items[cache->buckets.count++]);
    list_init(&cache->clean);
    list_init(&cache->dirty);
    list_init(&cache->spare);
    return cache;
}

static void free_blocks(struct link *list)
{
    for (struct link *block = list->next, *next; block != list; block = next) {
        next = block->next;
        free(block);
    }
}

void block_cache_free(struct block_cache *cache)
{
    free_blocks(&cache->clean);
    free_blocks(&cache->dirty);
    free_blocks(&cache->spare);
    vec_free(&cache->buckets);
    free(cache->read_run.bytes);
    free(cache->write_run.bytes);
    free(cache);
}

static struct link *bucket_of(const struct block_cache *cache, uint64_t address)
{
    return &cache->buckets.items[XXH3_64bits(&address, sizeof address) % cache->buckets.count];
}

static struct block *find(const struct block_cache *cache, uint64_t address)
{
    struct link *bucket = bucket_of(cache, address);
    for (struct link *link = bucket->next; link != bucket; link = link->next)
        if (MEMBER_OF(link, struct block, in_bucket)->address == address)
            return MEMBER_OF(link, struct block, in_bucket);
    return NULL;
}

static void make_spare(struct block_cache *cache, struct block *block)
{
    list_leave(&block->in_bucket);
    list_append(&cache->spare, &block->in_list);
}

static int compare_addresses(const void *left, const void *right)
{
    uint64_t a = (*(struct block *const *)left)->address;
    uint64_t b = (*(struct block *const *)right)->address;
    return (a > b) - (a < b);
}

/* Neighbours go in one call. */
static int write_sorted(struct block_cache *cache, struct block *const *blocks, size_t count,
                        struct error *err)
{
    char *run = run_of_size(&cache->write_run, MIN(count * BLOCK, RUN_SIZE));
    for (size_t at = 0; at < count;) {
        uint64_t start = blocks[at]->address;
        uint64_t size = 0;
        for (; at < count && blocks[at]->address == start + size && size < RUN_SIZE; size += BLOCK)
            memcpy(run + size, blocks[at++]->bytes, BLOCK);
        if (file_write(cache->file, run, size, start, err) != 0) {
            err->code = ERROR_STORAGE; /* commits in the catalog depend on these bytes */
            return -1;
        }
    }
    return 0;
}

/* The share falls when another store joins the pool. No block is dirty. */
static void shrink_to_share(struct block_cache *cache)
{
    struct link surplus;
    list_init(&surplus);
    for (cache->limit = block_limit(cache->pool); cache->count > cache->limit; cache->count--) {
        if (list_empty(&cache->spare))
            make_spare(cache, (struct block *)cache->clean.next);
        list_append(&surplus, cache->spare.next);
    }
    free_blocks(&surplus);
}

int block_cache_flush(struct block_cache *cache, struct error *err)
{
    VEC(struct block *) dirty = {0};
    for (struct link *link = cache->dirty.next; link != &cache->dirty; link = link->next)
        vec_push(&dirty, (struct block *)link);
    if (dirty.count > 0)
        qsort(dirty.items, dirty.count, sizeof(struct block *), compare_addresses);
    int result = write_sorted(cache, dirty.items, dirty.count, err);
    vec_free(&dirty);
    while (result == 0 && !list_empty(&cache->dirty)) {
        struct block *block = (struct block *)cache->dirty.next;
        block->dirty = false;
        if (block->retired)
            make_spare(cache, block);
        else
            list_append(&cache->clean, &block->in_list);
    }
    if (result == 0)
        shrink_to_share(cache);
    return result;
}

/* Gives a clean block with any bytes in it, or NULL if dirty ones could not make way. */
static struct block *add(struct block_cache *cache, uint64_t address, struct error *err)
{
    while (cache->count >= cache->limit && list_empty(&cache->spare)) {
        if (!list_empty(&cache->clean))
            make_spare(cache, (struct block *)cache->clean.next);
        else if (block_cache_flush(cache, err) != 0)
            return NULL;
    }
    struct block *block = (struct block *)list_take_first(&cache->spare);
    if (block == NULL) {
        block = memory_resize(NULL, sizeof *block);
        list_init(&block->in_list);
        list_init(&block->in_bucket);
        cache->count++;
    }
    block->address = address;
    block->dirty = block->retired = false;
    list_append(&cache->clean, &block->in_list);
    list_append(bucket_of(cache, address), &block->in_bucket);
    return block;
}

/* Gives the block at `address`. If that must be read, so are the absent ones after it, up to `end`.
 */
static struct block *load(struct block_cache *cache, uint64_t address, uint64_t end,
                          struct error *err)
{
    struct block *block = find(cache, address);
    if (block != NULL) {
        if (!block->dirty)
            list_append(&cache->clean, &block->in_list);
        return block;
    }
    uint64_t most = MIN(end - address, MIN(RUN_SIZE, cache->limit * BLOCK));
    uint64_t size = BLOCK;
    while (size < most && find(cache, address + size) == NULL)
        size += BLOCK;
    char *run = run_of_size(&cache->read_run, size);
    if (file_read(cache->file, run, size, address, err) != 0) {
        err->code = ERROR_CORRUPT;
        return NULL;
    }
    /* The wanted one comes last, so that none of the others can push it out. */
    while (size > 0) {
        size -= BLOCK;
        block = add(cache, address + size, err);
        if (block == NULL)
            return NULL;
        memcpy(block->bytes, run + size, BLOCK);
    }
    return block;
}

static struct range part_in_block(struct range place, uint64_t address)
{
    return range_overlap(place, (struct range){address, address + BLOCK});
}

int block_cache_read(struct block_cache *cache, void *bytes, struct range place, struct error *err)
{
    for (uint64_t address = block_floor(place.start); address < place.stop; address += BLOCK) {
        const struct block *block = load(cache, address, place.stop, err);
        if (block == NULL)
            return -1;
        struct range part = part_in_block(place, address);
        memcpy((char *)bytes + (part.start - place.start), block->bytes + (part.start - address),
               range_size(part));
    }
    return 0;
}

int block_cache_prepare_write(struct block_cache *cache, struct range place, struct error *err)
{
    uint64_t ends[] = {place.start, place.stop};
    for (size_t i = 0; i < COUNT_OF(ends); i++)
        if (ends[i] % BLOCK != 0 && load(cache, block_floor(ends[i]), ends[i], err) == NULL)
            return -1;
    return 0;
}

int block_cache_write(struct block_cache *cache, const void *bytes, struct range place,
                      struct error *err)
{
    assert(place.start >= BLOCK && "I1: the first block has the superblock");
    for (uint64_t address = block_floor(place.start); address < place.stop; address += BLOCK) {
        struct range part = part_in_block(place, address);
        struct block *block = find(cache, address);
        if (block == NULL && range_size(part) == BLOCK)
            block = add(cache, address, err);
        else if (block == NULL)
            block = load(cache, address, part.stop, err);
        if (block == NULL)
            return -1;
        memcpy(block->bytes + (part.start - address),
               (const char *)bytes + (part.start - place.start), range_size(part));
        block->dirty = true;
        list_append(&cache->dirty, &block->in_list);
    }
    return 0;
}

void block_cache_retire(struct block_cache *cache, struct range place)
{
    for (uint64_t address = block_floor(place.start); address < place.stop; address += BLOCK) {
        struct block *block = find(cache, address);
        if (block != NULL && block->dirty)
            block->retired = true;
        else if (block != NULL)
            make_spare(cache, block);
    }
}

static void forget_listed(struct block_cache *cache, struct link *list, struct range blocks)
{
    for (struct link *link = list->next, *next; link != list; link = next) {
        next = link->next;
        struct block *block = (struct block *)link;
        if (block->address >= blocks.start && block->address < blocks.stop)
            make_spare(cache, block);
    }
}

void block_cache_forget(struct block_cache *cache, struct range place)
{
    struct range blocks = range_blocks(place);
    if (range_size(blocks) / BLOCK > cache->count) { /* a commit may release terabytes */
        forget_listed(cache, &cache->clean, blocks);
        forget_listed(cache, &cache->dirty, blocks);
        return;
    }
    for (uint64_t address = blocks.start; address < blocks.stop; address += BLOCK) {
        struct block *block = find(cache, address);
        if (block != NULL)
            make_spare(cache, block);
    }
}
