#include "daemon/store/scan.h"

#include "daemon/catalog/remedy.h"
#include "daemon/catalog/value.h"
#include "daemon/store/line.h"

#include <inttypes.h>

struct reader {
    struct file *file;
    struct manifest_lines *lines;
    struct buffer bytes;
    size_t next;     /* within `bytes` */
    uint64_t offset; /* in the file, of the end of `bytes` */
    size_t number;   /* of the current line, from 1 */
    const char *line;
    size_t size; /* 0 at the end of the file */
};

static int read_line(struct reader *reader, struct error *err)
{
    struct file *file = reader->file;
    struct buffer *bytes = &reader->bytes;
    vec_reserve(bytes, 1);
    const char *end = memchr(bytes->items + reader->next, '\n', bytes->count - reader->next);
    while (end == NULL && reader->offset < file->opened.size) {
        vec_erase(bytes, 0, reader->next);
        reader->next = 0;
        size_t more = MIN(MIB, file->opened.size - reader->offset);
        vec_reserve(bytes, more);
        if (file_read(file, bytes->items + bytes->count, more, reader->offset, err) != 0)
            return -1;
        end = memchr(bytes->items + bytes->count, '\n', more);
        bytes->count += more;
        reader->offset += more;
    }
    reader->line = bytes->items + reader->next;
    reader->size = end != NULL ? (size_t)(end + 1 - reader->line) : bytes->count - reader->next;
    reader->next += reader->size;
    reader->number++;
    return 0;
}

static int read_first_line(struct reader *reader, struct error *err)
{
    struct manifest_lines *lines = reader->lines;
    if (read_line(reader, err) != 0)
        return -1;
    json_t *line = json_loadb(reader->line, MIN(reader->size, BLOCK), JSON_REJECT_DUPLICATES, NULL);
    json_int_t version = json_integer_value(json_object_get(line, "version"));
    bool valid =
        version >= 1 && version <= FORMAT_VERSION && line_is_sound(reader->line, reader->size) &&
        text_parse_hex(json_string_value(json_object_get(line, "store")), &lines->store_id) &&
        number_parse(json_object_get(line, "next"), &lines->next);
    json_decref(line);
    if (version > FORMAT_VERSION && line_is_sound(reader->line, reader->size)) {
        error_format(err, ERROR_UNSUPPORTED,
                     "%s has format version %lld, which is newer than this h5writerd's %d",
                     reader->file->path, version, FORMAT_VERSION);
        return remedy_set(err, REMEDY_UPGRADE);
    }
    if (!valid)
        return error_set(err, ERROR_CORRUPT, "%s, line 1: damaged, or not a manifest",
                         reader->file->path);
    lines->version = (int)version;
    lines->size = reader->size;
    return 0;
}

static int visit_line(struct reader *reader, line_visitor *visit, void *context, struct error *err)
{
    struct manifest_lines *lines = reader->lines;
    json_t *line = json_loadb(reader->line, reader->size, JSON_REJECT_DUPLICATES, NULL);
    uint64_t sequence = 0;
    uint64_t commit = 0;
    int result = 0;
    if (!number_parse(json_object_get(line, "seq"), &sequence) ||
        !number_parse(json_object_get(line, "commit"), &commit))
        result = error_set(err, ERROR_CORRUPT, "malformed");
    else if (sequence != lines->next)
        result = error_set(err, ERROR_CORRUPT,
                           "it has number %" PRIu64 " where %" PRIu64
                           " is due, so lines were removed, repeated or moved",
                           sequence, lines->next);
    lines->size += reader->size;
    lines->next++;
    if (result == 0 && visit != NULL)
        result = visit(context, commit, json_object_get(line, "ops"), err);
    json_decref(line);
    return result == 0 ? 0 : error_wrap(err, "%s, line %zu", reader->file->path, reader->number);
}

/* A damaged newline joins two lines, so a sound one may also begin within a line. */
static bool ends_in_sound_line(const char *line, size_t size)
{
    const char *last = NULL;
    for (const char *at = line;
         (at = memmem(at, size - (size_t)(at - line), LINE_OPENING, strlen(LINE_OPENING))) != NULL;
         at++)
        last = at;
    return line_is_sound(line, size) ||
           (last != NULL && line_is_sound(last, size - (size_t)(last - line)));
}

static bool is_padding(const char *bytes, size_t size)
{
    return size > 0 && bytes[0] == PADDING && memcmp(bytes, bytes + 1, size - 1) == 0;
}

/* A crash tears only the last line, since each is synced before the next is written. */
static int check_tail(struct reader *reader, struct error *err)
{
    struct manifest_lines *lines = reader->lines;
    if (is_padding(reader->line, reader->size)) { /* which has no newline, and so is the end */
        lines->padding = reader->size;
        return 0;
    }
    size_t bad = reader->number;
    while (reader->size > 0) {
        if (ends_in_sound_line(reader->line, reader->size))
            return error_set(err, ERROR_CORRUPT,
                             "%s, line %zu: wrong checksum at byte %" PRIu64
                             " or after, and sound lines follow",
                             reader->file->path, bad, lines->size);
        if (read_line(reader, err) != 0)
            return -1;
    }
    lines->torn_size = reader->file->opened.size - lines->size;
    return 0;
}

int scan_manifest(struct file *file, struct manifest_lines *lines, line_visitor *visit,
                  void *context, struct error *err)
{
    *lines = (struct manifest_lines){0};
    struct reader reader = {.file = file, .lines = lines};
    int result = read_first_line(&reader, err);
    while (result == 0) {
        result = read_line(&reader, err);
        if (result != 0 || !line_is_sound(reader.line, reader.size))
            break;
        result = visit_line(&reader, visit, context, err);
    }
    if (result == 0)
        result = check_tail(&reader, err);
    vec_free(&reader.bytes);
    file->io->drop_cache(file->io, file->fd);
    return result;
}
