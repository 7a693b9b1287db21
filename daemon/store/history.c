#include "daemon/store/history.h"

#include <inttypes.h>

struct reading {
    struct manifest *manifest;
    struct history *history;
    uint64_t last_commit; /* later lines are passed over */
    bool has_own_header;  /* the daemon that wrote the current line recorded the last header */
};

/* A daemon writes the superblock before it records another header, carried bytes or a stop. */
static void confirm_last_header(struct reading *reading)
{
    if (reading->has_own_header)
        reading->history->went_live = reading->history->headers.count - 1;
}

static int read_header(struct reading *reading, const struct header *header, struct error *err)
{
    struct history *history = reading->history;
    if (header->blocks.start % BLOCK != 0 || header->blocks.stop % BLOCK != 0 ||
        header->blocks.stop > header->end || header->commit > history->catalog->commit)
        return record_malformed(err);
    confirm_last_header(reading);
    if (history->headers.count == 0)
        history->compacted_size = manifest_lines(reading->manifest)->size;
    vec_push(&history->headers, *header);
    reading->has_own_header = true;
    history->cut_while_served = false;
    return 0;
}

static int read_free_space(struct history *history, const struct ranges *blocks, struct error *err)
{
    vec_foreach (run, blocks)
        if (run->start % BLOCK != 0 || run->stop % BLOCK != 0)
            return record_malformed(err);
    ranges_add_all(&history->free_at_stop, blocks);
    return 0;
}

static int read_carry(struct history *history, const struct record *record, struct error *err)
{
    if (record->carry.place.start < BLOCK || record->carry.pattern.count == 0 ||
        range_size(record->carry.place) > SHARED_TILE_SIZE_LIMIT)
        return record_malformed(err);
    records_add(&history->carried, *record);
    return 0;
}

static void note_move(struct history *history, const struct record *record)
{
    const struct catalog *catalog = history->catalog;
    const struct dataset *dataset = catalog_dataset(catalog, record->dataset);
    if (dataset == NULL || !dataset->schema->shared || history->headers.count == 0)
        return;
    const struct tile *old = table_get(&dataset->tiles, record->number);
    struct tile_move move = {catalog->commit, dataset->id, record->number, {0}};
    if (old != NULL && old->address % BLOCK == 0) /* or else it began in another tile's block */
        move.from = *old;
    if (old == NULL || old->address != record->tile.address)
        vec_push(&history->moves, move);
}

static int read_record(void *context, const struct record *record, struct error *err)
{
    struct reading *reading = context;
    struct history *history = reading->history;
    switch (record->kind) {
    case RECORD_HEADER:
        return read_header(reading, &record->header, err);
    case RECORD_OPEN:
        history->mode = (uint32_t)(record->file.mode & 07777);
        history->inode = record->file.inode;
        history->stopped = false;
        history->free_at_stop.count = 0;
        reading->has_own_header = false;
        return 0;
    case RECORD_STOP:
        confirm_last_header(reading);
        history->stopped = true;
        history->stop_size = record->file.size;
        history->stop_time = record->file.modified;
        return 0;
    case RECORD_FREE:
        return read_free_space(history, &record->ranges, err);
    case RECORD_CUT:
        history->cut_while_served = true;
        return 0;
    case RECORD_TILE:
        /* Format version 1 cannot seal a tile that is put back. */
        if (manifest_lines(reading->manifest)->version > 1)
            note_move(history, record);
        return catalog_apply(history->catalog, record, err);
    case RECORD_CARRY:
        confirm_last_header(reading);
        return read_carry(history, record, err);
    case RECORD_SYNCED:
        records_free(&history->carried);
        return 0;
    default:
        return catalog_apply(history->catalog, record, err);
    }
}

static int read_line(void *context, uint64_t commit, const json_t *operations, struct error *err)
{
    struct reading *reading = context;
    struct catalog *catalog = reading->history->catalog;
    if (commit > reading->last_commit)
        return 0;
    if (commit < catalog->commit)
        return error_set(err, ERROR_CORRUPT, "its commit number runs backwards");
    catalog->commit = commit;
    for (size_t i = 0; i < json_array_size(operations); i++)
        if (record_decode(json_array_get(operations, i), read_record, reading, err) != 0)
            return -1;
    catalog->released.count = 0;
    return 0;
}

int history_read(struct manifest *manifest, struct history *history, struct error *err)
{
    *history = (struct history){.catalog = catalog_new(0)};
    struct reading reading = {manifest, history, UINT64_MAX, false};
    if (manifest_scan(manifest, read_line, &reading, err) != 0)
        return -1;
    history->catalog->store_id = manifest_lines(manifest)->store_id;
    /* A manifest is born whole, up to its first header. */
    if (history->headers.count == 0)
        return error_set(err, ERROR_CORRUPT, "%s is cut short or damaged after byte %" PRIu64,
                         manifest_file(manifest)->path, manifest_lines(manifest)->size);
    return record_check(history->catalog, err) == 0
               ? 0
               : error_wrap(err, "%s", manifest_file(manifest)->path);
}

int history_catalog_at(struct manifest *manifest, uint64_t commit, struct catalog **catalog,
                       struct error *err)
{
    struct history history = {.catalog = catalog_new(0)};
    struct reading reading = {manifest, &history, commit, false};
    int result = manifest_scan(manifest, read_line, &reading, err);
    if (result == 0) {
        *catalog = history.catalog;
        history.catalog = NULL;
    }
    history_free(&history);
    return result;
}

void history_free(struct history *history)
{
    catalog_free(history->catalog);
    vec_free(&history->headers);
    records_free(&history->carried);
    vec_free(&history->moves);
    vec_free(&history->free_at_stop);
    *history = (struct history){0};
}
