#include "daemon/store/rewind.h"

#include "daemon/store/check.h"

#include <assert.h>

/* For each dataset of the catalog, in its order: tiles in their former places, by number. */
struct formers {
    struct table *items;
    size_t count, capacity;
};

/* A manifest may define an id anew, which no daemon does. */
static bool could_be_tile_of(const struct schema *schema, const struct tile *tile)
{
    uint16_t plain = schema_plain_mask(schema);
    if (!schema->shared || tile->mask > plain)
        return false;
    return tile->mask == plain ? tile->size == schema->tile_size
                               : tile->size > 0 && tile->size <= schema->tile_size;
}

static struct formers formers_at(const struct history *history, uint64_t shown, uint64_t length)
{
    const struct catalog *catalog = history->catalog;
    struct formers formers = {0};
    while (formers.count < catalog->datasets.count)
        vec_push(&formers, (struct table){.entry_size = sizeof(struct tile)});
    /* Backwards, so that a tile's first move after that commit has the last word. */
    for (size_t i = history->moves.count; i-- > 0 && formers.count > 0;) {
        const struct tile_move *move = &history->moves.items[i];
        const struct dataset *dataset = catalog_dataset(catalog, move->dataset);
        if (dataset == NULL || move->commit <= shown)
            continue;
        struct table *tiles = &formers.items[catalog_position(catalog, dataset)];
        if (move->from.address != 0 && tile_blocks(&move->from).stop <= length &&
            table_get(&dataset->tiles, move->number) != NULL &&
            could_be_tile_of(dataset->schema, &move->from))
            table_set(tiles, move->number, &move->from);
        else
            table_remove(tiles, move->number);
    }
    return formers;
}

/* Adds the rows of those `chunks` that match their checksums, if the tiles in `instead` are used.
 */
static int find_sound_rows(struct file *data, const struct dataset *dataset,
                           const struct ranges *chunks, const struct table *instead,
                           struct ranges *rows, struct error *err)
{
    struct dataset *excerpt =
        dataset_excerpt(dataset, (struct range){chunks->items[0].start, ranges_end(chunks)});
    const struct tile *tile;
    table_foreach (tile, number, instead, 0, UINT64_MAX)
        table_set(&excerpt->tiles, number, tile);
    struct ranges cut = {0};
    table_foreach (tile, number, &excerpt->tiles, 0, UINT64_MAX)
        if (tile->address >= data->opened.size)
            ranges_add(&cut, schema_tile_rows(dataset->schema, number));
    struct verdict verdict = {0};
    vec_foreach (run, chunks) {
        check_chunks(data, excerpt, *run, &verdict);
        const struct slot *slot;
        table_foreach (slot, chunk, &excerpt->slots, run->start, run->stop)
            if (!ranges_contain(&verdict.bad, chunk) && !ranges_contain(&verdict.summed, chunk) &&
                !ranges_touch(&cut, slot_rows(slot)))
                ranges_add(rows, slot_rows(slot));
    }
    int result = verdict_check_reads(&verdict, err);
    verdict_free(&verdict);
    vec_free(&cut);
    dataset_destroy(excerpt);
    return result;
}

/* Keeps only the tiles that have some of `rows` which are not among `except`. */
static void keep_if_any(const struct schema *schema, struct table *formers,
                        const struct ranges *rows, const struct ranges *except)
{
    struct ranges wanted = ranges_without(rows, except);
    const struct tile *tile;
    table_foreach (tile, number, formers, 0, UINT64_MAX)
        if (!ranges_touch(&wanted, schema_tile_rows(schema, number)))
            table_remove(formers, number);
    vec_free(&wanted);
}

/* A tile in its new place has every chunk that it had before. So the former place is right if
 * it has one that the new place lacks. */
static int keep_useful(struct file *data, const struct dataset *dataset, struct table *formers,
                       struct error *err)
{
    struct ranges bands = {0};
    const struct tile *tile;
    table_foreach (tile, number, formers, 0, UINT64_MAX)
        ranges_add(&bands, schema_tile_rows(dataset->schema, number));
    struct ranges chunks = dataset_chunks_in(dataset, &bands);
    struct ranges sound = {0};
    struct ranges sound_then = {0};
    int result = 0;
    if (chunks.count > 0) {
        result = find_sound_rows(data, dataset, &chunks, &(struct table){0}, &sound, err);
        struct ranges kept = paged_ranges_copy(&dataset->kept_rows);
        keep_if_any(dataset->schema, formers, &kept, &sound);
        vec_free(&kept);
    }
    if (chunks.count > 0 && result == 0)
        result = find_sound_rows(data, dataset, &chunks, formers, &sound_then, err);
    keep_if_any(dataset->schema, formers, &sound_then, &sound);
    vec_free(&sound_then);
    vec_free(&sound);
    vec_free(&chunks);
    vec_free(&bands);
    return result;
}

static void change(struct catalog *catalog, struct record record, struct records *records)
{
    struct error err = {0};
    int result = catalog_apply(catalog, &record, &err);
    assert(result == 0 && "the catalog has had such a tile before");
    catalog->released.count = 0;
    records_add(records, record);
}

/* `taken` are the bytes of all the former tiles, and not their blocks, since an adopted neighbour
 * may begin in the last of those. `*end` lies past the file and its tiles. */
static void put_back(struct catalog *catalog, const struct dataset *dataset, uint64_t shown,
                     const struct table *formers, const struct ranges *taken, uint64_t *end,
                     struct records *records)
{
    struct ranges numbers = {0};
    const struct tile *tile;
    table_foreach (tile, number, &dataset->tiles, 0, UINT64_MAX) {
        struct record record = {RECORD_TILE, dataset->id, number, .tile = *tile};
        if (table_get(formers, number) != NULL) {
            record.tile = *(const struct tile *)table_get(formers, number);
            ranges_add(&numbers, (struct range){number, number + 1});
        } else if (ranges_touch(taken,
                                tile->changed > shown ? tile_blocks(tile) : tile_extent(tile))) {
            record.tile.address = *end;
            *end += block_ceil(tile->size);
        } else {
            continue;
        }
        record.tile.flags &= TILE_UNCHECKED;
        change(catalog, record, records);
    }
    if (numbers.count > 0) /* I1: the file's header shows them */
        change(catalog, (struct record){RECORD_SEAL, dataset->id, .seal = {.tiles = numbers}},
               records);
    vec_free(&numbers);
}

int rewind_tiles(struct file *data, const struct history *history, uint64_t shown,
                 struct records *records, struct error *err)
{
    struct catalog *catalog = history->catalog;
    struct formers formers = formers_at(history, shown, data->opened.size);
    struct ranges taken = {0};
    int result = 0;
    for (size_t i = 0; result == 0 && i < formers.count; i++) {
        result = keep_useful(data, catalog->datasets.items[i], &formers.items[i], err);
        const struct tile *tile;
        /* A compaction may have hidden a move, and equal bytes pass for each other. */
        table_foreach (tile, number, &formers.items[i], 0, UINT64_MAX) {
            if (ranges_touch(&taken, tile_extent(tile)))
                table_remove(&formers.items[i], number);
            else
                ranges_add(&taken, tile_extent(tile));
        }
    }
    struct ranges used = catalog_used_space(catalog);
    uint64_t end = MAX(ranges_end(&used), block_ceil(data->opened.size));
    for (size_t i = 0; i < formers.count; i++) {
        if (result == 0 && taken.count > 0)
            put_back(catalog, catalog->datasets.items[i], shown, &formers.items[i], &taken, &end,
                     records);
        table_free(&formers.items[i]);
    }
    vec_free(&used);
    vec_free(&taken);
    vec_free(&formers);
    return result;
}
