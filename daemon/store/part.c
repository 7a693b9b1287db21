#include "daemon/store/part.h"

#include "base/endian.h"
#include "base/hash.h"

#include <inttypes.h>

static struct range tiles_of(const struct part *part)
{
    return schema_tiles(part->dataset->schema, slot_rows(&part->slot));
}

static bool piece_suits(const struct schema *schema, const struct stored_piece *piece)
{
    switch (piece->label.kind) {
    case PIECE_ROWS:
        return schema->shared;
    case PIECE_TILE:
        return !schema->shared && piece->size == schema->tile_size;
    case PIECE_ENCODED_TILE:
        return !schema->shared && piece->size < schema->tile_size && schema_plain_mask(schema) != 0;
    }
    return false;
}

static uint64_t own_digest(const struct part *part)
{
    XXH3_state_t *state = hash_begin();
    vec_foreach (piece, &part->pieces) {
        char hash[sizeof(uint64_t)];
        store64(hash,
                (*piece)->label.kind == PIECE_TILE ? (*piece)->hash : (*piece)->label.plain_hash);
        XXH3_64bits_update(state, hash, sizeof hash);
    }
    return hash_end(state);
}

int part_check(struct committer *committer, struct part *part, struct error *err)
{
    const struct schema *schema = part->dataset->schema;
    vec_foreach (piece, &part->pieces) {
        if (!piece_suits(schema, *piece))
            return error_set(err, ERROR_MISMATCH,
                             "a piece of kind %d and %" PRIu32 " bytes does not suit its tiles",
                             (*piece)->label.kind, (*piece)->size);
        part->size += (*piece)->size;
    }
    uint64_t sent = schema->shared ? part->size : part->pieces.count;
    uint64_t needed = schema->shared ? part->slot.rows * schema->row_size * schema->columns
                                     : range_size(tiles_of(part));
    if (sent != needed)
        return error_set(err, ERROR_MISMATCH, "it needs %" PRIu64 " %s, not %" PRIu64, needed,
                         schema->shared ? "bytes" : "tiles", sent);
    if (schema->shared)
        return shared_digest(committer, &part->pieces, part->size, &part->slot.digest, err);
    part->slot.digest = own_digest(part);
    return 0;
}

uint64_t part_record_size(const struct schema *schema, const struct slot *slot)
{
    return (1 + range_size(schema_tiles(schema, slot_rows(slot)))) * RECORD_SIZE_LIMIT;
}

int part_prepare(struct committer *committer, struct part *part, struct error *err)
{
    if (!part->dataset->schema->shared)
        return 0;
    return shared_prepare(committer, part->dataset, slot_rows(&part->slot), &part->moves, err);
}

/* Own tiles already lie in their final place. */
static void link_own_tiles(struct committer *committer, struct part *part)
{
    uint16_t plain = schema_plain_mask(part->dataset->schema);
    uint64_t number = tiles_of(part).start;
    committer_sync_data_first(committer);
    vec_foreach (at, &part->pieces) {
        struct stored_piece *piece = *at;
        struct tile tile = {.address = piece->address,
                            .hash = piece->hash,
                            .size = piece->size,
                            .mask = piece->label.kind == PIECE_TILE ? plain : 0};
        committer_add(committer,
                      (struct record){RECORD_TILE, part->dataset->id, number++, .tile = tile});
        piece->address = 0;
    }
}

int part_store(struct committer *committer, struct part *part, uint64_t chunk, struct error *err)
{
    struct dataset *dataset = part->dataset;
    committer_add(committer, (struct record){RECORD_CHUNK, dataset->id, chunk, .slot = part->slot});
    committer_note_put(committer, part->size);
    dataset->counted.bytes += part->size;
    dataset->counted.commits++;
    if (!dataset->schema->shared)
        link_own_tiles(committer, part);
    else if (shared_store(committer, dataset, slot_rows(&part->slot), &part->pieces, &part->moves,
                          err) != 0)
        return failure_set(committer_resources(committer)->failure, err);
    return 0;
}

void part_free(struct committer *committer, struct part *part)
{
    vec_foreach (address, &part->moves)
        if (*address != 0)
            room_return(committer_resources(committer)->room, *address,
                        part->dataset->schema->tile_size);
    vec_free(&part->moves);
    vec_free(&part->pieces);
}
