#include "daemon/store/check.h"

#include "base/endian.h"
#include "base/hash.h"
#include "daemon/catalog/remedy.h"
#include "daemon/h5/codec.h"

/* Chunks that are hashed side by side, so that a tile of each column is read once for them all. */
#define BATCH 1024

/* Shared tiles are small, so the disk reaches its speed only if neighbours are read together. */
#define WINDOW_SIZE (2 * MIB)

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

static int read_window(struct column_reader *reader, struct range blocks, struct error *err)
{
    if (reader->window_room < range_size(blocks)) {
        free(reader->window);
        reader->window_room = range_size(blocks);
        reader->window = memory_blocks(reader->window_room);
    }
    int result = file_read(reader->file, reader->window, range_size(blocks), blocks.start, err);
    reader->held = result == 0 ? blocks : (struct range){0, 0};
    return result;
}

static int fetch(struct column_reader *reader, uint64_t number, struct error *err)
{
    const struct dataset *dataset = reader->dataset;
    struct range own = tile_blocks(table_get(&dataset->tiles, number));
    if (own.start >= reader->held.start && own.stop <= reader->held.stop)
        return 0;
    struct range run = own;
    const struct tile *next;
    while ((next = table_get(&dataset->tiles, number += dataset->schema->columns)) != NULL &&
           next->address >= run.start && tile_blocks(next).stop <= run.start + WINDOW_SIZE)
        run.stop = MAX(run.stop, tile_blocks(next).stop);
    if (run.stop > own.stop && read_window(reader, run, err) == 0)
        return 0;
    error_clear(err); /* a bad sector counts only against the tile that it is in */
    return read_window(reader, own, err);
}

static int load(struct column_reader *reader, uint64_t number, struct error *err)
{
    const struct schema *schema = reader->dataset->schema;
    const struct tile *tile = table_get(&reader->dataset->tiles, number);
    if (reader->decoded == NULL)
        reader->decoded = memory_blocks(schema->tile_size);
    reader->plain = reader->decoded;
    if (tile == NULL) {
        schema_fill(schema, reader->decoded, schema->tile_size);
        return 0;
    }
    if (fetch(reader, number, err) != 0)
        return -1;
    const char *stored = reader->window + (tile->address - reader->held.start);
    if (tile->mask != schema_plain_mask(schema))
        return codec_decode(schema, tile->mask, stored, tile->size, reader->decoded, err);
    reader->plain = stored;
    return 0;
}

int column_read(struct column_reader *reader, uint64_t column, uint64_t offset, uint64_t *size,
                const char **bytes, struct error *err)
{
    const struct schema *schema = reader->dataset->schema;
    uint64_t number = offset / schema->tile_size * schema->columns + column;
    if (reader->plain == NULL || number != reader->loaded) {
        reader->loaded = number;
        error_clear(&reader->error);
        (void)load(reader, number, &reader->error);
    }
    *size = MIN(*size, schema->tile_size - offset % schema->tile_size);
    *bytes = reader->plain + offset % schema->tile_size;
    return reader->error.code == ERROR_NONE ? 0 : error_copy(err, &reader->error);
}

void column_reader_free(struct column_reader *reader)
{
    free(reader->window);
    free(reader->decoded);
    error_clear(&reader->error);
}

/* Takes over the error of a chunk that is bad. */
static void note_error(struct verdict *verdict, struct error *err)
{
    if (err->code == ERROR_STORAGE && verdict->unreadable.code == ERROR_NONE)
        error_format(&verdict->unreadable, err->code, "%s", err->message);
    error_clear(err);
}

static void judge(struct verdict *verdict, uint64_t chunk, struct slot *slot, uint64_t digest)
{
    struct range one = {chunk, chunk + 1};
    if ((slot->flags & SLOT_UNCHECKED) == 0 && slot->digest != digest) {
        ranges_add(&verdict->bad, one);
    } else if ((slot->flags & SLOT_UNCHECKED) != 0 && !ranges_contain(&verdict->bad, chunk)) {
        slot->digest = digest;
        slot->flags &= ~(uint32_t)SLOT_UNCHECKED;
        ranges_add(&verdict->summed, one);
    }
}

struct hashing {
    uint64_t chunk;
    struct slot *slot;
    XXH3_state_t *state;
};

static void hash_column(struct column_reader *reader, uint64_t column,
                        const struct hashing *hashing, struct verdict *verdict)
{
    uint64_t row_size = reader->dataset->schema->row_size;
    uint64_t end = slot_rows(hashing->slot).stop * row_size;
    struct error err = {0};
    uint64_t size = 0;
    for (uint64_t offset = hashing->slot->start * row_size; offset < end; offset += size) {
        const char *bytes = NULL;
        size = end - offset;
        if (column_read(reader, column, offset, &size, &bytes, &err) != 0)
            ranges_add(&verdict->bad, (struct range){hashing->chunk, hashing->chunk + 1});
        else
            XXH3_64bits_update(hashing->state, bytes, size);
        verdict->bytes += size;
        note_error(verdict, &err);
    }
}

static void check_shared(struct file *file, struct dataset *dataset, struct range chunks,
                         struct verdict *verdict)
{
    struct column_reader reader = {.file = file, .dataset = dataset};
    VEC(struct hashing) batch = {0};
    do {
        batch.count = 0;
        struct slot *slot;
        table_foreach (slot, chunk, &dataset->slots, chunks.start, chunks.stop) {
            vec_push(&batch, (struct hashing){chunk, slot, hash_begin()});
            if (batch.count == BATCH)
                break;
        }
        for (uint64_t column = 0; batch.count > 0 && column < dataset->schema->columns; column++)
            vec_foreach (hashing, &batch)
                hash_column(&reader, column, hashing, verdict);
        vec_foreach (hashing, &batch) {
            judge(verdict, hashing->chunk, hashing->slot, hash_end(hashing->state));
            chunks.start = hashing->chunk + 1;
        }
    } while (batch.count == BATCH);
    vec_free(&batch);
    column_reader_free(&reader);
}

static bool hash_stored(struct file *file, const struct tile *tile, uint64_t *hash,
                        struct verdict *verdict)
{
    struct error err = {0};
    bool readable = file_hash(file, tile->address, tile->size, hash, &err) == 0;
    note_error(verdict, &err);
    return readable;
}

bool check_tile(struct file *file, const struct tile *tile, struct verdict *verdict)
{
    uint64_t hash = 0;
    return hash_stored(file, tile, &hash, verdict) && hash == tile->hash;
}

static bool hash_decoded(struct file *file, const struct schema *schema, const struct tile *tile,
                         uint64_t *hash, struct verdict *verdict)
{
    struct error err = {0};
    char *plain = memory_blocks(schema->tile_size);
    bool readable = tile_load(file, schema, tile, plain, &err) == 0;
    *hash = readable ? XXH3_64bits(plain, schema->tile_size) : 0;
    free(plain);
    note_error(verdict, &err);
    return readable;
}

/* Checks an own tile, or gives it its first hash. Adds its plain hash to `digest`, unless NULL. */
static bool check_own_tile(struct file *file, const struct schema *schema, struct tile *tile,
                           XXH3_state_t *digest, struct verdict *verdict)
{
    uint64_t hash = 0;
    if (!hash_stored(file, tile, &hash, verdict) ||
        ((tile->flags & TILE_UNCHECKED) == 0 && hash != tile->hash))
        return false;
    tile->hash = hash;
    tile->flags &= (uint16_t)~TILE_UNCHECKED;
    if (digest == NULL)
        return true;
    if (tile->mask != schema_plain_mask(schema) &&
        !hash_decoded(file, schema, tile, &hash, verdict))
        return false;
    char bytes[sizeof hash];
    store64(bytes, hash);
    XXH3_64bits_update(digest, bytes, sizeof bytes);
    return true;
}

static void check_own(struct file *file, struct dataset *dataset, uint64_t chunk, struct slot *slot,
                      struct verdict *verdict)
{
    const struct schema *schema = dataset->schema;
    bool decodable = schema_plain_mask(schema) == 0 ||
                     (codec_can_decode(schema) && schema->tile_size <= SHARED_TILE_SIZE_LIMIT);
    XXH3_state_t *digest = (slot->flags & SLOT_UNCHECKED) != 0 && decodable ? hash_begin() : NULL;
    bool sound = true;
    bool unchecked = false;
    struct range numbers = schema_tiles(schema, slot_rows(slot));
    struct tile *tile;
    table_foreach (tile, number, &dataset->tiles, numbers.start, numbers.stop) {
        unchecked = unchecked || (tile->flags & TILE_UNCHECKED) != 0;
        sound = check_own_tile(file, schema, tile, digest, verdict) && sound;
        verdict->bytes += tile->size;
    }
    if (!sound || unchecked)
        ranges_add(sound ? &verdict->summed : &verdict->bad, (struct range){chunk, chunk + 1});
    if (digest != NULL)
        judge(verdict, chunk, slot, hash_end(digest));
}

void check_chunks(struct file *file, struct dataset *dataset, struct range chunks,
                  struct verdict *verdict)
{
    if (dataset->schema->shared) {
        check_shared(file, dataset, chunks, verdict);
        return;
    }
    struct slot *slot;
    table_foreach (slot, chunk, &dataset->slots, chunks.start, chunks.stop)
        check_own(file, dataset, chunk, slot, verdict);
}

int verdict_check_reads(const struct verdict *verdict, struct error *err)
{
    if (verdict->unreadable.code == ERROR_NONE)
        return 0;
    error_assign(err, &verdict->unreadable);
    return remedy_set(err, REMEDY_COPY_TO_SOUND_DISK);
}

void verdict_free(struct verdict *verdict)
{
    vec_free(&verdict->bad);
    vec_free(&verdict->summed);
    error_clear(&verdict->unreadable);
}
