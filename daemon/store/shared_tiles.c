#include "daemon/store/shared_tiles.h"

#include "base/hash.h"
#include "daemon/catalog/remedy.h"
#include "daemon/h5/codec.h"

#include <assert.h>

/* Reads pieces as one run of bytes, from memory or from where they were staged. */
struct source {
    struct file *file;
    struct stored_piece *const *piece;
    uint64_t offset; /* within that piece */
};

static int source_read(struct source *source, char *bytes, uint64_t size, struct error *err)
{
    while (size > 0) {
        const struct stored_piece *piece = *source->piece;
        uint64_t step = MIN(size, piece->size - source->offset);
        if (piece->memory != NULL)
            memcpy(bytes, piece->memory + source->offset, step);
        else if (file_read_any(source->file, bytes, step, piece->address + source->offset, err) !=
                 0)
            return -1;
        bytes += step;
        size -= step;
        source->offset += step;
        if (source->offset == piece->size)
            *source = (struct source){source->file, source->piece + 1, 0};
    }
    return 0;
}

int shared_digest(struct committer *committer, const struct pieces *pieces, uint64_t size,
                  uint64_t *digest, struct error *err)
{
    if (pieces->count == 1) {
        *digest = pieces->items[0]->hash;
        return 0;
    }
    const struct resources *resources = committer_resources(committer);
    struct source source = {resources->data, pieces->items, 0};
    char *portion = memory_blocks(MIN(size, MIB));
    XXH3_state_t *state = hash_begin();
    int result = 0;
    for (uint64_t done = 0; result == 0 && done < size; done += MIB) {
        uint64_t step = MIN(size - done, MIB);
        result = source_read(&source, portion, step, err);
        XXH3_64bits_update(state, portion, step);
    }
    *digest = hash_end(state);
    free(portion);
    return result == 0 ? 0 : failure_set(resources->failure, err);
}

/* I1: rows that were ever committed are refilled only in a copy of their tile. */
static bool can_fill_in_place(const struct committer *committer, const struct dataset *dataset,
                              const struct tile *tile, struct range rows)
{
    if (tile == NULL || tile->mask != schema_plain_mask(dataset->schema))
        return false;
    return committer_tile_is_new(committer, tile) ||
           ((tile->flags & TILE_SEALED) == 0 && !ranges_touch(&dataset->kept_rows, rows));
}

/* The stored tile, if it holds any rows to keep besides `rows`. */
static const struct tile *tile_to_keep(const struct dataset *dataset, uint64_t number,
                                       struct range rows)
{
    struct range band = schema_tile_rows(dataset->schema, number);
    bool shares = ranges_touch(&dataset->kept_rows, (struct range){band.start, rows.start}) ||
                  ranges_touch(&dataset->kept_rows, (struct range){rows.stop, band.stop});
    return shares ? table_get(&dataset->tiles, number) : NULL;
}

static int explain_damaged_tile(const struct dataset *dataset, uint64_t number, struct error *err)
{
    struct ranges rows = {0};
    ranges_add(&rows, schema_tile_rows(dataset->schema, number));
    struct ranges stored = dataset_chunks_in(dataset, &rows);
    struct ranges remnants = dataset_remnants_in(dataset, &rows);
    if (stored.count > 0) {
        error_suffix(err, "It shares this tile with other chunks");
        remedy_set(err, REMEDY_DROP_BAD_CHUNKS);
    } else {
        error_suffix(err, "The tile has only unfinished rows: drop chunks %s first",
                     ranges_text(&remnants).text);
    }
    vec_free(&remnants);
    vec_free(&stored);
    vec_free(&rows);
    return -1;
}

int shared_prepare(struct committer *committer, const struct dataset *dataset, struct range rows,
                   struct tile_moves *moves, struct error *err)
{
    const struct resources *resources = committer_resources(committer);
    const struct schema *schema = dataset->schema;
    struct range numbers = schema_tiles(schema, rows);
    for (uint64_t number = numbers.start; number < numbers.stop; number++) {
        struct range own_rows = range_overlap(rows, schema_tile_rows(schema, number));
        const struct tile *kept = tile_to_keep(dataset, number, own_rows);
        struct cached_tile *entry = NULL;
        if (kept != NULL &&
            tile_cache_get(committer_tiles(committer), schema, kept, 0, &entry, err) != 0)
            return err->code == ERROR_CORRUPT ? explain_damaged_tile(dataset, number, err)
                                              : failure_set(resources->failure, err);
        uint64_t address = 0;
        if (!can_fill_in_place(committer, dataset, kept, own_rows) &&
            room_take(resources->room, schema->tile_size, &address, err) != 0)
            return -1;
        vec_push(moves, address);
    }
    return 0;
}

/* Stores a complete tile compressed, if it shrinks and there is room. */
static int compress(const struct resources *resources, const struct schema *schema,
                    const struct cached_tile *entry, struct tile *tile, struct error *err)
{
    char *encoded = memory_blocks(schema->tile_size);
    size_t size = codec_encode(schema, entry->plain, encoded);
    uint64_t address = 0;
    int result = 0;
    if (size > 0 && room_take(resources->room, size, &address, err) == 0) {
        memset(encoded + size, 0, block_ceil(size) - size);
        result = file_write(resources->data, encoded, block_ceil(size), address, err);
        *tile = (struct tile){.address = address, .size = (uint32_t)size, .flags = tile->flags};
    } else {
        error_clear(err);
    }
    free(encoded);
    return result;
}

static bool tile_is_complete(const struct dataset *dataset, uint64_t number)
{
    const struct schema *schema = dataset->schema;
    struct range all = {0, schema->grows ? UINT64_MAX : schema->shape[0]};
    return ranges_cover(&dataset->live_rows, range_overlap(schema_tile_rows(schema, number), all));
}

/* Records where the tile lies now, if it has moved. `*move` is the space that is ready for it. */
static int record_tile(struct committer *committer, const struct dataset *dataset, uint64_t number,
                       struct cached_tile *entry, uint64_t *move, struct error *err)
{
    const struct schema *schema = dataset->schema;
    bool complete = tile_is_complete(dataset, number);
    struct tile tile = {.address = *move,
                        .size = (uint32_t)schema->tile_size,
                        .mask = schema_plain_mask(schema),
                        .flags = TILE_UNCHECKED};
    if (complete && tile.mask != 0 &&
        compress(committer_resources(committer), schema, entry, &tile, err) != 0)
        return -1;
    if (tile.address != *move) {
        entry->dirty = (struct range){0, 0};
    } else if (*move != 0) {
        *entry = (struct cached_tile){*move, entry->size, entry->plain, {0, entry->size}};
        committer_note_new_tile(committer, &tile);
        *move = 0;
    }
    if (tile.address != 0)
        committer_add(committer, (struct record){RECORD_TILE, dataset->id, number, .tile = tile});
    return complete ? tile_cache_retire(committer_tiles(committer), err) : 0;
}

static int fill_tile(struct committer *committer, const struct dataset *dataset, uint64_t number,
                     struct range chunk_rows, uint64_t *move, struct source *source,
                     struct error *err)
{
    const struct schema *schema = dataset->schema;
    struct range band = schema_tile_rows(schema, number);
    struct range rows = range_overlap(chunk_rows, band);
    struct range bytes = {(rows.start - band.start) * schema->row_size,
                          (rows.stop - band.start) * schema->row_size};
    const struct tile *kept =
        *move == 0 ? table_get(&dataset->tiles, number) : tile_to_keep(dataset, number, rows);
    assert(kept != NULL || *move != 0);
    struct cached_tile *entry = NULL;
    if (tile_cache_get(committer_tiles(committer), schema, kept, *move, &entry, err) != 0 ||
        source_read(source, entry->plain + bytes.start, range_size(bytes), err) != 0)
        return -1;
    if (range_size(entry->dirty) > 0)
        bytes = (struct range){MIN(bytes.start, entry->dirty.start),
                               MAX(bytes.stop, entry->dirty.stop)};
    entry->dirty = bytes;
    return record_tile(committer, dataset, number, entry, move, err);
}

int shared_store(struct committer *committer, const struct dataset *dataset, struct range rows,
                 const struct pieces *pieces, struct tile_moves *moves, struct error *err)
{
    const struct schema *schema = dataset->schema;
    struct range numbers = schema_tiles(schema, rows);
    assert(moves->count == range_size(numbers));
    struct source source = {committer_resources(committer)->data, pieces->items, 0};
    /* The pieces hold one column after another. */
    for (uint64_t column = 0; column < MIN(schema->columns, range_size(numbers)); column++)
        for (uint64_t at = column; at < range_size(numbers); at += schema->columns)
            if (fill_tile(committer, dataset, numbers.start + at, rows, &moves->items[at], &source,
                          err) != 0)
                return -1;
    return 0;
}
