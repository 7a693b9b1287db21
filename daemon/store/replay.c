/* Reads a manifest line by line, and tells a torn tail from damage. */
#include "daemon/store/manifest.h"

#include "daemon/store/line.h"

#include <inttypes.h>

struct reader {
    struct manifest *manifest;
    struct buffer bytes;
    size_t next;     /* within `bytes` */
    uint64_t offset; /* in the file, of the end of `bytes` */
    size_t number;   /* of the current line, from 1 */
    const char *line;
    size_t size; /* 0 at the end of the file */
};

static int read_line(struct reader *reader, struct error *err)
{
    struct file *file = &reader->manifest->file;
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
    struct manifest *manifest = reader->manifest;
    if (read_line(reader, err) != 0)
        return -1;
    json_t *line = json_loadb(reader->line, MIN(reader->size, BLOCK), JSON_REJECT_DUPLICATES, NULL);
    json_int_t version = json_integer_value(json_object_get(line, "version"));
    bool valid =
        version == FORMAT_VERSION && line_is_sound(reader->line, reader->size) &&
        text_parse_hex(json_string_value(json_object_get(line, "store")), &manifest->store_id) &&
        number_parse(json_object_get(line, "next"), &manifest->next_line);
    json_decref(line);
    if (version > FORMAT_VERSION && line_is_sound(reader->line, reader->size))
        return error_set(err, ERROR_UNSUPPORTED,
                         "%s has format version %lld, which is newer than this h5writerd's %d. "
                         "Upgrade h5writerd; nothing was changed",
                         manifest->file.path, version, FORMAT_VERSION);
    if (!valid)
        return error_set(err, ERROR_CORRUPT, "%s, line 1: damaged, or not a manifest",
                         manifest->file.path);
    manifest->size = reader->size;
    return 0;
}

static int apply_line(struct reader *reader, manifest_apply *apply, void *context,
                      struct error *err)
{
    struct manifest *manifest = reader->manifest;
    json_t *line = json_loadb(reader->line, reader->size, JSON_REJECT_DUPLICATES, NULL);
    uint64_t sequence = 0;
    uint64_t commit = 0;
    int result = 0;
    if (!number_parse(json_object_get(line, "seq"), &sequence) ||
        !number_parse(json_object_get(line, "commit"), &commit))
        result = error_set(err, ERROR_CORRUPT, "malformed");
    else if (sequence != manifest->next_line)
        result = error_set(err, ERROR_CORRUPT,
                           "it has number %" PRIu64 " where %" PRIu64
                           " is due, so lines were removed, repeated or moved",
                           sequence, manifest->next_line);
    manifest->size += reader->size;
    manifest->next_line++;
    if (result == 0)
        result = apply(context, commit, json_object_get(line, "ops"), err);
    json_decref(line);
    return result == 0 ? 0 : error_wrap(err, "%s, line %zu", manifest->file.path, reader->number);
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

/* A crash tears only the last line, since each is synced before the next is written. */
static int check_tail(struct reader *reader, struct error *err)
{
    struct manifest *manifest = reader->manifest;
    size_t bad = reader->number;
    while (reader->size > 0) {
        if (ends_in_sound_line(reader->line, reader->size))
            return error_set(err, ERROR_CORRUPT,
                             "%s, line %zu: wrong checksum at byte %" PRIu64
                             " or after, and sound lines follow",
                             manifest->file.path, bad, manifest->size);
        if (read_line(reader, err) != 0)
            return -1;
    }
    manifest->torn_size = manifest->file.opened.size - manifest->size;
    return 0;
}

int manifest_replay(struct manifest *manifest, manifest_apply *apply, void *context,
                    struct error *err)
{
    struct reader reader = {.manifest = manifest};
    int result = read_first_line(&reader, err);
    while (result == 0 && (result = read_line(&reader, err)) == 0 &&
           line_is_sound(reader.line, reader.size))
        result = apply_line(&reader, apply, context, err);
    if (result == 0)
        result = check_tail(&reader, err);
    vec_free(&reader.bytes);
    manifest->file.io->drop_cache(manifest->file.io, manifest->file.fd);
    manifest->dropped = manifest->size;
    return result;
}
