#include "daemon/store/history.h"

#include "base/text.h"
#include "daemon/catalog/record.h"

#include <inttypes.h>

void history_write_header(struct buffer *text, const struct header *header)
{
    char *superblock = text_base64(header->superblock, sizeof header->superblock);
    buffer_printf(text,
                  "[\"header\",%" PRIu64 ",%" PRIu64 ",%" PRIu64 ",%" PRIu64 ",\"%s\",\"%s\"],",
                  header->commit, header->blocks.start, range_size(header->blocks), header->end,
                  text_hex(header->hash).text, superblock);
    free(superblock);
}

void history_write_open(struct buffer *text, uint32_t mode, uint64_t inode)
{
    buffer_printf(text, "[\"open\",%" PRIu32 ",\"%s\"],", mode, text_hex(inode).text);
}

void history_write_stop(struct buffer *text, const struct io_stat *file)
{
    buffer_printf(text, "[\"stop\",%" PRIu64 ",\"%s\"],", file->size,
                  text_hex(file->modified).text);
}

void history_write_doubt(struct buffer *text)
{
    buffer_printf(text, "[\"doubt\"],");
}

struct reading {
    struct manifest *manifest;
    struct history *history;
    bool flipping; /* the last header was recorded by the daemon that wrote the current line */
};

/* A daemon writes the superblock before it records another header or a stop. */
static void confirm_last_header(struct reading *reading)
{
    if (reading->flipping)
        reading->history->went_live = reading->history->headers.count - 1;
}

static bool read_header(struct reading *reading, const json_t *operation)
{
    struct header header = {0};
    struct buffer superblock = {0};
    uint64_t size = 0;
    bool valid = number_parse(json_array_get(operation, 1), &header.commit) &&
                 number_parse(json_array_get(operation, 2), &header.blocks.start) &&
                 number_parse(json_array_get(operation, 3), &size) &&
                 number_parse(json_array_get(operation, 4), &header.end) &&
                 text_parse_hex(json_string_value(json_array_get(operation, 5)), &header.hash) &&
                 text_parse_base64(json_array_get(operation, 6), &superblock) &&
                 superblock.count == SUPERBLOCK_SIZE && (header.blocks.start | size) % BLOCK == 0 &&
                 header.blocks.start + size <= header.end &&
                 header.commit <= reading->history->catalog->commit;
    if (valid) {
        header.blocks.stop = header.blocks.start + size;
        memcpy(header.superblock, superblock.items, SUPERBLOCK_SIZE);
        confirm_last_header(reading);
        if (reading->history->headers.count == 0)
            reading->manifest->base_size = reading->manifest->size;
        vec_push(&reading->history->headers, header);
        reading->flipping = true;
        reading->history->doubted = false;
    }
    vec_free(&superblock);
    return valid;
}

static bool read_open(struct reading *reading, const json_t *operation)
{
    uint64_t mode = 0;
    bool valid =
        number_parse(json_array_get(operation, 1), &mode) &&
        text_parse_hex(json_string_value(json_array_get(operation, 2)), &reading->history->inode);
    reading->history->mode = (uint32_t)(mode & 07777);
    reading->history->stopped = false;
    reading->flipping = false;
    return valid;
}

static bool read_stop(struct reading *reading, const json_t *operation)
{
    struct history *history = reading->history;
    confirm_last_header(reading);
    history->stopped = true;
    return number_parse(json_array_get(operation, 1), &history->stop_size) &&
           text_parse_hex(json_string_value(json_array_get(operation, 2)), &history->stop_time);
}

static bool read_doubt(struct reading *reading, const json_t *operation)
{
    reading->history->doubted = true;
    return json_array_size(operation) == 1;
}

static int read_operation(struct reading *reading, const json_t *operation, struct error *err)
{
    static const struct {
        const char *name;
        bool (*read)(struct reading *reading, const json_t *operation);
    } kinds[] = {
        {"header", read_header}, {"open", read_open}, {"stop", read_stop}, {"doubt", read_doubt}};
    const char *name = json_string_value(json_array_get(operation, 0));
    for (size_t i = 0; name != NULL && i < COUNT_OF(kinds); i++)
        if (strcmp(name, kinds[i].name) == 0)
            return kinds[i].read(reading, operation)
                       ? 0
                       : error_set(err, ERROR_CORRUPT, "operation \"%s\" is malformed", name);
    return record_apply(reading->history->catalog, operation, err);
}

static int read_line(void *context, uint64_t commit, const json_t *operations, struct error *err)
{
    struct reading *reading = context;
    struct catalog *catalog = reading->history->catalog;
    if (commit < catalog->commit)
        return error_set(err, ERROR_CORRUPT, "its commit number runs backwards");
    catalog->commit = commit;
    for (size_t i = 0; i < json_array_size(operations); i++)
        if (read_operation(reading, json_array_get(operations, i), err) != 0)
            return -1;
    catalog->released.count = 0;
    return 0;
}

int history_read(struct manifest *manifest, struct history *history, struct error *err)
{
    *history = (struct history){.catalog = catalog_new(0)};
    struct reading reading = {manifest, history, false};
    if (manifest_replay(manifest, read_line, &reading, err) != 0)
        return -1;
    history->catalog->store_id = manifest->store_id;
    /* A manifest is born whole, up to its first header. */
    if (history->headers.count == 0)
        return error_set(err, ERROR_CORRUPT, "%s is cut short or damaged after byte %" PRIu64,
                         manifest->file.path, manifest->size);
    return record_check(history->catalog, err) == 0 ? 0
                                                    : error_wrap(err, "%s", manifest->file.path);
}

void history_free(struct history *history)
{
    catalog_free(history->catalog);
    vec_free(&history->headers);
    *history = (struct history){0};
}
