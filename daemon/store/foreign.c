#include "daemon/store/foreign.h"

#include "base/endian.h"

#define SUPERBLOCK_ROOT_FIELD 36
#define MOST_KEPT_RUNS 65536

/* A tile below the foreign end. */
struct placed_tile {
    struct range bytes;
    uint32_t dataset, number;
};

struct placed_tiles {
    struct placed_tile *items; /* by rising address */
    size_t count, capacity;
};

struct foreign {
    struct ranges kept;
    /* The tiles that share a block with another. The last tile of a contiguous dataset may even
     * overlap others, so the end of each is raised to that of those before it. */
    struct placed_tiles crowded;
};

static int compare_addresses(const void *a, const void *b)
{
    uint64_t x = ((const struct placed_tile *)a)->bytes.start;
    uint64_t y = ((const struct placed_tile *)b)->bytes.start;
    return (x > y) - (x < y);
}

/* Whether the dataset may have been contiguous, with a last tile that takes in whatever follows. */
static bool may_overhang(const struct schema *schema)
{
    bool ends_within_tile = schema->grows && schema->tile[0] > 1;
    for (unsigned axis = 0; schema->value == NULL && axis < schema->rank; axis++)
        ends_within_tile |= schema->shape[axis] % schema->tile[axis] != 0;
    return ends_within_tile && schema_plain_mask(schema) == 0;
}

static struct placed_tiles list_tiles(const struct catalog *catalog, bool with_overhanging)
{
    struct placed_tiles tiles = {0};
    vec_foreach (dataset, &catalog->datasets) {
        size_t first = tiles.count;
        const struct tile *tile;
        table_foreach (tile, number, &(*dataset)->tiles, 0, UINT64_MAX) {
            struct range bytes = tile_extent(tile);
            if (bytes.start < catalog->foreign_end)
                vec_push(&tiles, (struct placed_tile){bytes, (*dataset)->id, (uint32_t)number});
        }
        if (!with_overhanging && tiles.count > first && may_overhang((*dataset)->schema))
            tiles.count--;
    }
    if (tiles.count > 0)
        qsort(tiles.items, tiles.count, sizeof *tiles.items, compare_addresses);
    return tiles;
}

/* Adds the blocks below `end` that have a byte outside the tiles. */
static void add_untiled(struct ranges *kept, const struct catalog *catalog, uint64_t end)
{
    struct placed_tiles tiles = list_tiles(catalog, false);
    struct ranges untiled = {0};
    uint64_t reach = 0;
    for (size_t i = 0; i <= tiles.count && reach < end; i++) {
        struct range next = i < tiles.count ? tiles.items[i].bytes : (struct range){end, end};
        if (reach < next.start)
            ranges_add(&untiled, range_blocks((struct range){reach, MIN(next.start, end)}));
        reach = MAX(reach, next.stop);
    }
    ranges_add_all(kept, &untiled);
    vec_free(&untiled);
    vec_free(&tiles);
}

/* Only a type in libhdf5's own encoding can vary in length and yet lie in tiles. */
static bool may_have_heaps(const struct catalog *catalog)
{
    vec_foreach (dataset, &catalog->datasets)
        if ((*dataset)->schema->value == NULL && type_is_encoded((*dataset)->schema->type))
            return true;
    return false;
}

/* False if the catalog has no sound list. */
static bool read_kept(const struct catalog *catalog, struct ranges *kept)
{
    struct ranges listed = {0};
    const json_t *list = json_object_get(catalog->origin, "kept");
    bool sound = list != NULL && ranges_from_json(list, &listed);
    for (size_t i = 0; sound && i < listed.count; i++)
        ranges_add(kept, range_blocks(listed.items[i]));
    ranges_remove(kept, (struct range){block_ceil(catalog->foreign_end), UINT64_MAX});
    vec_free(&listed);
    return sound;
}

/* Closes the smallest gaps, to bound the record. */
static void coarsen(struct ranges *kept)
{
    for (uint64_t gap = BLOCK; kept->count > MOST_KEPT_RUNS; gap *= 2) {
        size_t count = 1;
        for (size_t i = 1; i < kept->count; i++) {
            if (kept->items[i].start - kept->items[count - 1].stop <= gap)
                kept->items[count - 1].stop = kept->items[i].stop;
            else
                kept->items[count++] = kept->items[i];
        }
        kept->count = count;
    }
}

void foreign_note(struct catalog *catalog, const struct catalog *old,
                  const uint8_t superblock[SUPERBLOCK_SIZE])
{
    struct ranges kept = {0};
    if (old != NULL && !read_kept(old, &kept))
        add_untiled(&kept, catalog, MIN(old->foreign_end, catalog->foreign_end));
    if (old == NULL || may_have_heaps(catalog))
        add_untiled(&kept, catalog, catalog->foreign_end);
    /* The manifest knows the edited header by its superblock alone. A later header with its root
     * in the same place could have that superblock too, and an edit of it would go unnoticed. */
    uint64_t root = load64(superblock + SUPERBLOCK_ROOT_FIELD);
    if (old != NULL && root < catalog->foreign_end)
        ranges_add(&kept, range_blocks((struct range){root, root + 1}));
    coarsen(&kept);
    if (catalog->origin == NULL)
        catalog->origin = json_object();
    json_object_set_new(catalog->origin, "kept", ranges_to_json(&kept));
    vec_free(&kept);
}

bool foreign_pins(const struct catalog *catalog, const struct tile *tile)
{
    return tile->address < catalog->foreign_end && catalog->last_release == 0 &&
           json_object_get(catalog->origin, "superblock") != NULL;
}

static struct placed_tiles list_crowded(const struct catalog *catalog)
{
    struct placed_tiles tiles = list_tiles(catalog, true);
    size_t count = 0;
    uint64_t reach = 0;
    for (size_t i = 0; i < tiles.count; i++) {
        struct placed_tile tile = tiles.items[i];
        struct range blocks = range_blocks(tile.bytes);
        bool shares = blocks.start < reach ||
                      (i + 1 < tiles.count && tiles.items[i + 1].bytes.start < blocks.stop);
        tile.bytes.stop = reach = MAX(reach, blocks.stop);
        if (shares)
            tiles.items[count++] = tile;
    }
    tiles.count = tiles.capacity = count;
    tiles.items = memory_resize(tiles.items, MAX(count, 1) * sizeof *tiles.items);
    return tiles;
}

struct foreign *foreign_new(const struct catalog *catalog)
{
    struct foreign *foreign = memory_zeroed(sizeof *foreign);
    if (catalog->foreign_end == 0)
        return foreign;
    if (read_kept(catalog, &foreign->kept))
        foreign->crowded = list_crowded(catalog);
    else
        ranges_add(&foreign->kept, (struct range){0, block_ceil(catalog->foreign_end)});
    return foreign;
}

void foreign_free(struct foreign *foreign)
{
    vec_free(&foreign->kept);
    vec_free(&foreign->crowded);
    free(foreign);
}

const struct ranges *foreign_kept(const struct foreign *foreign)
{
    return &foreign->kept;
}

/* The position of the first crowded tile that may end after `address`. */
static size_t seek_crowded(const struct foreign *foreign, uint64_t address)
{
    size_t low = 0;
    for (size_t high = foreign->crowded.count; low < high;) {
        size_t middle = low + (high - low) / 2;
        if (foreign->crowded.items[middle].bytes.stop <= address)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

/* What is left of `blocks` without the kept ones and those that still have a tile, as a new set. */
static struct ranges unneeded(const struct foreign *foreign, const struct catalog *catalog,
                              struct range blocks)
{
    struct ranges rest = ranges_gaps(&foreign->kept, blocks);
    for (size_t i = seek_crowded(foreign, blocks.start);
         i < foreign->crowded.count && foreign->crowded.items[i].bytes.start < blocks.stop; i++) {
        const struct placed_tile *placed = &foreign->crowded.items[i];
        const struct dataset *dataset = catalog_dataset(catalog, placed->dataset);
        const struct tile *tile =
            dataset != NULL ? table_get(&dataset->tiles, placed->number) : NULL;
        if (tile != NULL)
            ranges_remove(&rest, tile_blocks(tile));
    }
    return rest;
}

struct ranges foreign_release(struct foreign *foreign, const struct catalog *catalog)
{
    struct ranges released = {0};
    if (catalog->foreign_end == 0) { /* if only now, the store was overwritten, tiles and all */
        released = foreign->kept;
        vec_free(&foreign->crowded);
        *foreign = (struct foreign){0};
        ranges_add_all(&released, &catalog->released);
        return released;
    }
    vec_foreach (blocks, &catalog->released) {
        struct ranges rest = unneeded(foreign, catalog, *blocks);
        vec_foreach (run, &rest)
            ranges_add(&released, *run);
        vec_free(&rest);
    }
    return released;
}
