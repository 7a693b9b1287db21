#include "daemon/store/shared_tiles.h"

#include "base/hash.h"
#include "daemon/catalog/remedy.h"
#include "daemon/h5/codec.h"
#include "daemon/store/gaps.h"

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
           ((tile->flags & TILE_SEALED) == 0 && !paged_ranges_touch(&dataset->kept_rows, rows));
}

/* The stored tile, if it holds any rows to keep besides `rows`. */
static const struct tile *tile_to_keep(const struct dataset *dataset, uint64_t number,
                                       struct range rows)
{
    struct range band = schema_tile_rows(dataset->schema, number);
    bool shares = paged_ranges_touch(&dataset->kept_rows, (struct range){band.start, rows.start}) ||
                  paged_ranges_touch(&dataset->kept_rows, (struct range){rows.stop, band.stop});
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

/* Whether the tile has no gap, once it also has `rows`. */
static bool is_complete_with(const struct dataset *dataset, uint64_t number, struct range rows)
{
    const struct schema *schema = dataset->schema;
    struct range all = {0, schema->grows ? UINT64_MAX : schema->shape[0]};
    struct range band = range_overlap(schema_tile_rows(schema, number), all);
    return paged_ranges_cover(&dataset->live_rows, (struct range){band.start, rows.start}) &&
           paged_ranges_cover(&dataset->live_rows, (struct range){rows.stop, band.stop});
}

/* Room for a plain tile, with zeros after it up to the end of a block. */
static char *new_plain(const struct schema *schema)
{
    char *plain = memory_resize(NULL, block_ceil(schema->tile_size));
    memset(plain + schema->tile_size, 0, block_ceil(schema->tile_size) - schema->tile_size);
    return plain;
}

/* Fails as the block cache does. */
static int load_plain(struct committer *committer, const struct schema *schema,
                      const struct tile *tile, char *plain, struct error *err)
{
    struct block_cache *cache = committer_blocks(committer);
    struct range place = tile_extent(tile);
    if (tile->mask == schema_plain_mask(schema))
        return block_cache_read(cache, plain, place, err);
    char *stored = memory_resize(NULL, tile->size);
    int result = block_cache_read(cache, stored, place, err);
    if (result == 0 && codec_decode(schema, tile->mask, stored, tile->size, plain, err) != 0) {
        err->code = ERROR_CORRUPT;
        result = -1;
    }
    free(stored);
    return result;
}

/* Reads what filling the tile will need, while a failure can still reject the put. */
static int try_reading(struct committer *committer, const struct dataset *dataset, uint64_t number,
                       struct range rows, bool in_place, struct error *err)
{
    const struct schema *schema = dataset->schema;
    const struct tile *tile = table_get(&dataset->tiles, number);
    if (in_place && (tile->mask == 0 || !is_complete_with(dataset, number, rows)))
        return block_cache_prepare_write(committer_blocks(committer),
                                         tile_place_of_rows(schema, number, rows, tile->address),
                                         err);
    char *plain = new_plain(schema);
    int result = load_plain(committer, schema, tile, plain, err);
    free(plain);
    return result;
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
        bool in_place = can_fill_in_place(committer, dataset, kept, own_rows);
        if (kept != NULL && try_reading(committer, dataset, number, own_rows, in_place, err) != 0)
            return err->code == ERROR_CORRUPT ? explain_damaged_tile(dataset, number, err)
                                              : failure_set(resources->failure, err);
        uint64_t address = 0;
        if ((in_place ? committer_prepare_filling(committer, kept, err)
                      : room_take(resources->room, schema->tile_size, &address, err)) != 0)
            return -1;
        vec_push(moves, address);
    }
    return 0;
}

static int write_bytes(struct committer *committer, const char *bytes, struct range place,
                       struct error *err)
{
    committer_carry(committer, place, bytes, range_size(place));
    return block_cache_write(committer_blocks(committer), bytes, place, err);
}

/* Stores a complete tile compressed, if it shrinks and there is room. Returns 1 if it has. */
static int store_compressed(struct committer *committer, const struct dataset *dataset,
                            uint64_t number, const char *plain, struct error *err)
{
    char *encoded = new_plain(dataset->schema);
    struct tile tile = {.size = (uint32_t)codec_encode(dataset->schema, plain, encoded),
                        .flags = TILE_UNCHECKED};
    struct error ignored = {0};
    int result = 0;
    if (tile.size > 0 &&
        room_take(committer_resources(committer)->room, tile.size, &tile.address, &ignored) == 0) {
        memset(encoded + tile.size, 0, block_ceil(tile.size) - tile.size);
        result = write_bytes(committer, encoded, tile_blocks(&tile), err) == 0 ? 1 : -1;
        committer_add(committer, (struct record){RECORD_TILE, dataset->id, number, .tile = tile});
    }
    error_clear(&ignored);
    free(encoded);
    return result;
}

/* Gives the tile a new place. The caller sees to it that the group has the bytes. */
static int store_plain(struct committer *committer, const struct dataset *dataset, uint64_t number,
                       const char *plain, uint64_t address, struct error *err)
{
    struct tile tile = {.address = address,
                        .size = (uint32_t)dataset->schema->tile_size,
                        .mask = schema_plain_mask(dataset->schema),
                        .flags = TILE_UNCHECKED};
    committer_note_new_tile(committer, &tile);
    committer_add(committer, (struct record){RECORD_TILE, dataset->id, number, .tile = tile});
    return block_cache_write(committer_blocks(committer), plain, tile_blocks(&tile), err);
}

/* One tile's share of a chunk. */
struct filling {
    struct committer *committer;
    const struct dataset *dataset;
    uint64_t number;
    struct range rows;
    bool compresses; /* it completes the tile, in a dataset with filters */
};

static int fill_in_place(const struct filling *filling, struct source *source, struct error *err)
{
    const struct schema *schema = filling->dataset->schema;
    const struct tile *tile = table_get(&filling->dataset->tiles, filling->number);
    assert(tile != NULL && (tile->flags & TILE_TIDY) == 0 && "I1: a header may show its gaps");
    struct range place = tile_place_of_rows(schema, filling->number, filling->rows, tile->address);
    char *bytes = filling->compresses ? new_plain(schema) : memory_resize(NULL, range_size(place));
    int result = source_read(source, bytes, range_size(place), err);
    if (result == 0)
        result = write_bytes(filling->committer, bytes, place, err);
    if (result == 0 && filling->compresses)
        result = load_plain(filling->committer, schema, tile, bytes, err);
    if (result == 0 && filling->compresses)
        result =
            store_compressed(filling->committer, filling->dataset, filling->number, bytes, err);
    free(bytes);
    return result < 0 ? -1 : 0;
}

/* Gives the plain bytes of the rows that stay, and fill in all others. */
static int load_rows_to_keep(const struct filling *filling, const struct tile *kept, char *plain,
                             struct error *err)
{
    const struct schema *schema = filling->dataset->schema;
    if (kept == NULL) {
        schema_fill(schema, plain, schema->tile_size);
        return 0;
    }
    if ((kept->flags & TILE_TIDY) != 0)
        committer_count_copy(filling->committer, block_ceil(schema->tile_size));
    if (load_plain(filling->committer, schema, kept, plain, err) != 0)
        return -1;
    gaps_fill(schema, &filling->dataset->kept_rows, filling->number, plain);
    return 0;
}

/* `*move` is the space that is ready for the tile, and becomes 0 if it is used. */
static int fill_anew(const struct filling *filling, uint64_t *move, struct source *source,
                     char *plain, struct error *err)
{
    struct committer *committer = filling->committer;
    const struct dataset *dataset = filling->dataset;
    const struct schema *schema = dataset->schema;
    const struct tile *kept = tile_to_keep(dataset, filling->number, filling->rows);
    uint64_t address = *move;
    struct range place = tile_place_of_rows(schema, filling->number, filling->rows, address);
    char *rows = plain + (place.start - address);
    if (load_rows_to_keep(filling, kept, plain, err) != 0 ||
        source_read(source, rows, range_size(place), err) != 0)
        return -1;
    int compressed =
        filling->compresses ? store_compressed(committer, dataset, filling->number, plain, err) : 0;
    if (compressed != 0)
        return compressed < 0 ? -1 : 0;

    struct range whole = {address, address + schema->tile_size};
    if (kept != NULL) {
        committer_carry(committer, whole, plain, schema->tile_size);
    } else {
        committer_carry(committer, whole, schema->fill.items, schema->fill.count);
        committer_carry(committer, place, rows, range_size(place));
    }
    *move = 0;
    return store_plain(committer, dataset, filling->number, plain, address, err);
}

static int fill_tile(struct committer *committer, const struct dataset *dataset, uint64_t number,
                     struct range chunk_rows, uint64_t *move, struct source *source,
                     struct error *err)
{
    const struct schema *schema = dataset->schema;
    struct range rows = range_overlap(chunk_rows, schema_tile_rows(schema, number));
    bool completes = is_complete_with(dataset, number, rows);
    struct filling filling = {committer, dataset, number, rows,
                              completes && schema_plain_mask(schema) != 0};
    char *plain = *move != 0 ? new_plain(schema) : NULL;
    int result = plain != NULL ? fill_anew(&filling, move, source, plain, err)
                               : fill_in_place(&filling, source, err);
    free(plain);
    if (result == 0 && completes)
        committer_retire_tile(committer, table_get(&dataset->tiles, number));
    return result;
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

/* In a commit of its own, so that reads in flight keep the old place. */
static int move_tile(struct committer *committer, const struct dataset *dataset, uint64_t number,
                     const char *plain, struct error *err)
{
    const struct resources *resources = committer_resources(committer);
    uint64_t size = dataset->schema->tile_size;
    uint64_t address = 0;
    if (committer_prepare(committer, RECORD_SIZE_LIMIT, ORDINARY, err) != 0 ||
        committer_prepare_tiles(committer, size, err) != 0 ||
        room_take(resources->room, size, &address, err) != 0)
        return -1;
    committer_begin_commit(committer);
    committer_sync_data_first(committer);
    if (store_plain(committer, dataset, number, plain, address, err) != 0)
        return failure_set(resources->failure, err);
    committer_end_commit(committer);
    return 0;
}

enum scrubbed shared_scrub(struct committer *committer, const struct dataset *dataset,
                           uint64_t number, bool may_move)
{
    const struct schema *schema = dataset->schema;
    enum scrubbed outcome = SCRUB_NOT_DONE;
    struct error err = {0};
    char *plain = new_plain(schema);
    if (load_plain(committer, schema, table_get(&dataset->tiles, number), plain, &err) != 0) {
        if (err.code != ERROR_CORRUPT)
            failure_set(committer_resources(committer)->failure, &err);
    } else if (!gaps_fill(schema, &dataset->kept_rows, number, plain)) {
        outcome = SCRUB_NOT_NEEDED;
    } else if (may_move && move_tile(committer, dataset, number, plain, &err) == 0) {
        outcome = SCRUB_MOVED;
    }
    error_clear(&err);
    free(plain);
    return outcome;
}
