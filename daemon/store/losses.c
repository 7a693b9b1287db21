#include "daemon/store/losses.h"

#include "daemon/catalog/remedy.h"
#include "daemon/store/carried.h"
#include "daemon/store/check.h"
#include "daemon/store/gaps.h"

/* A sample is enough to tell our file from another, and small enough for a quick repair. */
#define FEWEST_SAMPLES 2
#define MOST_SAMPLES 16
#define SAMPLE_BYTES (8 * MIB)

/* The rows of a tile that lie past `length`. A plain shared tile may keep its first ones. */
static struct range rows_cut_off(const struct schema *schema, uint64_t number,
                                 const struct tile *tile, uint64_t length)
{
    struct range rows = schema_tile_rows(schema, number);
    if (tile->address + tile->size <= length)
        rows.start = rows.stop;
    else if (tile->address < length && schema->shared && tile->mask == schema_plain_mask(schema))
        rows.start += (length - tile->address) / schema->row_size;
    return rows;
}

/* A put moves a shared tile, with the adopted rows in it. Those have no checksums, so only the bad
 * chunks beside them can show that the file lacks the tile. Gives the rows of such tiles. */
static struct ranges rows_of_absent_tiles(const struct dataset *dataset, const struct ranges *bad,
                                          uint64_t since)
{
    struct ranges rows = {0};
    vec_foreach (chunks, bad) {
        const struct slot *slot;
        table_foreach (slot, chunk, &dataset->slots, chunks->start, chunks->stop) {
            struct range numbers = schema_tiles(dataset->schema, slot_rows(slot));
            const struct tile *tile;
            table_foreach (tile, number, &dataset->tiles, numbers.start, numbers.stop)
                if (tile->changed > since)
                    ranges_add(&rows, schema_tile_rows(dataset->schema, number));
        }
    }
    return rows;
}

/* Gives the chunks that a dataset has lost as `verdict->bad`, and returns those of which it has
 * lost remnants. */
static struct ranges find_lost_chunks(struct file *data, struct dataset *dataset, uint64_t since,
                                      struct verdict *verdict)
{
    struct ranges cut = {0};
    struct ranges suspect = {0};
    const struct tile *tile;
    table_foreach (tile, number, &dataset->tiles, 0, UINT64_MAX) {
        ranges_add(&cut, rows_cut_off(dataset->schema, number, tile, data->opened.size));
        if (tile->changed > since)
            ranges_add(&suspect, schema_tile_rows(dataset->schema, number));
    }
    struct ranges cut_chunks = dataset_chunks_in(dataset, &cut);
    struct ranges to_check = dataset_chunks_in(dataset, &suspect);
    ranges_remove_all(&to_check, &cut_chunks);
    for (size_t i = 0; i < to_check.count && verdict->unreadable.code == ERROR_NONE; i++) {
        struct dataset *excerpt = dataset_excerpt(dataset, to_check.items[i]);
        check_chunks(data, excerpt, to_check.items[i], verdict);
        dataset_destroy(excerpt);
    }
    struct ranges absent = rows_of_absent_tiles(dataset, &verdict->bad, since);
    struct ranges in_absent = dataset_chunks_in(dataset, &absent);
    struct ranges unchecked = ranges_intersect(&in_absent, &verdict->summed);
    ranges_add_all(&verdict->bad, &unchecked);
    ranges_add_all(&verdict->bad, &cut_chunks);
    ranges_add_all(&absent, &cut);
    struct ranges remnants = dataset_remnants_in(dataset, &absent);
    vec_free(&cut);
    vec_free(&suspect);
    vec_free(&cut_chunks);
    vec_free(&to_check);
    vec_free(&absent);
    vec_free(&in_absent);
    vec_free(&unchecked);
    return remnants;
}

int losses_find(struct file *data, struct catalog *catalog, uint64_t since, struct records *drops,
                char **description, struct error *err)
{
    struct ranges started = paged_ranges_copy(catalog_started(catalog));
    struct ranges anywhere = {0};
    struct buffer text = {0};
    int result = 0;
    for (size_t i = 0; result == 0 && i < catalog->datasets.count; i++) {
        struct dataset *dataset = catalog->datasets.items[i];
        struct verdict verdict = {0};
        struct ranges remnants = find_lost_chunks(data, dataset, since, &verdict);
        result = verdict_check_reads(&verdict, err);
        struct ranges *lost = &verdict.bad;
        records_add_drop(drops, dataset->id, lost);
        records_add_drop(drops, dataset->id, &remnants);
        if (remnants.count > 0)
            buffer_printf(&text, "unfinished rows of \"%s\", ", dataset->schema->name);
        if (!dataset_has_chunks(dataset) && lost->count > 0)
            buffer_printf(&text, "the whole array \"%s\", ", dataset->schema->name);
        /* Other datasets keep a chunk of which only an old, shelved part is lost. */
        struct ranges others = ranges_copy(&started);
        ranges_remove_paged(&others, &dataset->chunks);
        ranges_remove_all(lost, &others);
        if (dataset_has_chunks(dataset) && lost->count > 0) {
            records_add_drop_of_damaged(drops, catalog, dataset, lost);
            ranges_add_all(&anywhere, lost);
        }
        vec_free(&others);
        vec_free(&remnants);
        verdict_free(&verdict);
    }
    struct ranges committed = ranges_intersect(&anywhere, &started);
    if (committed.count > 0)
        buffer_printf(&text, "chunk%s %s, ", ranges_size(&committed) > 1 ? "s" : "",
                      ranges_text(&committed).text);
    if (ranges_size(&committed) < ranges_size(&anywhere))
        buffer_printf(&text, "chunks that were kept for `undo`, ");
    if (text.count > 0)
        text.items[text.count - 2] = '\0';
    vec_free(&committed);
    vec_free(&anywhere);
    vec_free(&started);
    *description = text.items;
    return result;
}

/* Whether the file may rightly lack some of these shared rows. */
static bool is_carried(const struct dataset *dataset, struct range rows,
                       const struct ranges *unsynced)
{
    const struct schema *schema = dataset->schema;
    struct range numbers = schema_tiles(schema, rows);
    const struct tile *tile;
    table_foreach (tile, number, &dataset->tiles, numbers.start, numbers.stop) {
        struct range place = tile_blocks(tile);
        if (tile->mask == schema_plain_mask(schema))
            place = tile_place_of_rows(schema, number, rows, tile->address);
        if (ranges_touch(unsynced, place))
            return true;
    }
    return false;
}

/* 1 if the first tile or the shared rows of a chunk match, -1 if not, and 0 if that is unknown. */
static int sample(struct file *data, struct dataset *dataset, uint64_t chunk,
                  const struct ranges *unsynced, struct verdict *verdict)
{
    const struct slot *slot = table_get(&dataset->slots, chunk);
    const struct tile *tile =
        table_get(&dataset->tiles, schema_tiles(dataset->schema, slot_rows(slot)).start);
    if (slot->rows == 0 || tile == NULL || (slot->flags & SLOT_UNCHECKED) != 0 ||
        tile->address + tile->size > data->opened.size)
        return 0;
    if (!dataset->schema->shared)
        return check_tile(data, tile, verdict) ? 1 : -1;
    check_chunks(data, dataset, (struct range){chunk, chunk + 1}, verdict);
    if (!ranges_contain(&verdict->bad, chunk))
        return 1;
    return is_carried(dataset, slot_rows(slot), unsynced) ? 0 : -1;
}

int losses_sample(struct file *data, const struct history *history, bool *matches,
                  struct error *err)
{
    struct dataset *largest = NULL;
    vec_foreach (dataset, &history->catalog->datasets)
        if (largest == NULL || (*dataset)->stored_bytes > largest->stored_bytes)
            largest = *dataset;
    *matches = true;
    if (largest == NULL || paged_ranges_end(&largest->chunks) == 0)
        return 0;
    uint64_t count = paged_ranges_size(&largest->chunks);
    uint64_t each =
        largest->schema->shared ? largest->stored_bytes / count : largest->schema->tile_size;
    uint64_t samples = MIN(MAX(SAMPLE_BYTES / MAX(each, 1), FEWEST_SAMPLES), MOST_SAMPLES);
    uint64_t step = MAX(divide_up(count, samples), 8); /* a small share of a small store too */
    uint64_t skip = 0;
    struct verdict verdict = {0};
    struct ranges unsynced = carried_blocks(&history->carried);
    int votes = 0;
    paged_ranges_foreach (chunks, &largest->chunks) {
        for (; skip < range_size(chunks); skip += step)
            votes += sample(data, largest, chunks.start + skip, &unsynced, &verdict);
        skip -= range_size(chunks);
    }
    if (votes < 0 && count > 1) /* one bad chunk does not make the file another's */
        votes += sample(data, largest, paged_ranges_end(&largest->chunks) - 1, &unsynced, &verdict);
    vec_free(&unsynced);
    *matches = votes >= 0;
    int result = verdict_check_reads(&verdict, err);
    verdict_free(&verdict);
    return result;
}

static int find_written_gap(struct file *data, const struct dataset *dataset, uint64_t shown,
                            bool *found, struct error *err)
{
    char *plain = NULL;
    int result = 0;
    const struct tile *tile;
    table_foreach (tile, number, &dataset->tiles, 0, UINT64_MAX) {
        if ((tile->flags & TILE_TIDY) == 0 || tile->changed > shown ||
            tile->address + tile->size > data->opened.size ||
            tile->mask != schema_plain_mask(dataset->schema))
            continue;
        if (plain == NULL)
            plain = memory_blocks(dataset->schema->tile_size);
        result = tile_load(data, dataset->schema, tile, plain, err);
        *found = result == 0 && gaps_fill(dataset->schema, &dataset->kept_rows, number, plain);
        if (result != 0 || *found)
            break;
    }
    free(plain);
    return result;
}

int losses_find_written_gap(struct file *data, const struct catalog *catalog, uint64_t shown,
                            bool *found, struct error *err)
{
    *found = false;
    vec_foreach (dataset, &catalog->datasets)
        if (!*found && find_written_gap(data, *dataset, shown, found, err) != 0)
            return remedy_set(err, REMEDY_COPY_TO_SOUND_DISK);
    return 0;
}
