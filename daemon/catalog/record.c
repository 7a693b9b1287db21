/* The one table of the manifest's operations, and the encoder and decoder that follow it. */
#include "daemon/catalog/record.h"

#include "base/text.h"
#include "daemon/catalog/packed.h"

#include <assert.h>

/* How a member of struct record is written as an argument. */
enum field_type {
    FIELD_END,
    FIELD_NUMBER,
    FIELD_NUMBER_OR_NULL, /* null is NO_NUMBER */
    FIELD_NUMBER_32,
    FIELD_NUMBER_16,
    FIELD_DATASET, /* null is ALL_DATASETS */
    FIELD_SIZE,    /* of a struct range whose start is an earlier argument */
    FIELD_HASH,
    FIELD_SLOT_DIGEST, /* null is SLOT_UNCHECKED */
    FIELD_TILE_HASH,   /* null is TILE_UNCHECKED */
    FIELD_ERROR_NAME,
    FIELD_SUPERBLOCK,
    FIELD_BYTES, /* a struct buffer */
    FIELD_TEXT,  /* null is NULL */
    FIELD_JSON,
    FIELD_RANGES,
    FIELD_SCHEMA,
};

struct field {
    enum field_type type;
    size_t offset;
};

enum form {
    FORM_PLAIN,   /* [name, arguments...] */
    FORM_SETTING, /* ["set", {name: argument}] */
    /* ["set", {}, [name, arguments...]]. A release that does not know it then skips it, where it
     * would otherwise call the manifest damaged. */
    FORM_OPTIONAL,
};

#define MOST_FIELDS 6
#define FIELD(type, member)                                                                        \
    {                                                                                              \
        FIELD_##type, offsetof(struct record, member)                                              \
    }
#define DATASET FIELD(DATASET, dataset)
#define ANSWER                                                                                     \
    FIELD(HASH, answer.serial.client), FIELD(NUMBER, answer.serial.number),                        \
        FIELD(NUMBER, answer.serial.floor), FIELD(NUMBER, answer.result.value)

static const struct operation {
    const char *name;
    enum form form;
    struct field fields[MOST_FIELDS + 1];
} operations[RECORD_KINDS] = {
    [RECORD_CHUNK] = {"chunk",
                      FORM_PLAIN,
                      {DATASET, FIELD(NUMBER, number), FIELD(NUMBER, slot.start),
                       FIELD(NUMBER, slot.rows), FIELD(SLOT_DIGEST, slot)}},
    [RECORD_RESULT] = {"serial", FORM_PLAIN, {ANSWER}},
    [RECORD_TILE] = {"tile",
                     FORM_PLAIN,
                     {DATASET, FIELD(NUMBER, number), FIELD(NUMBER, tile.address),
                      FIELD(NUMBER_32, tile.size), FIELD(NUMBER_16, tile.mask),
                      FIELD(TILE_HASH, tile)}},
    [RECORD_DEFINE] = {"define", FORM_PLAIN, {DATASET, FIELD(SCHEMA, schema)}},
    [RECORD_RESHAPE] = {"reshape", FORM_PLAIN, {DATASET, FIELD(NUMBER_OR_NULL, number)}},
    [RECORD_GROUP] = {"group", FORM_PLAIN, {FIELD(TEXT, path)}},
    [RECORD_DELETE] = {"delete", FORM_PLAIN, {FIELD(TEXT, path)}},
    [RECORD_ATTR] = {"attr",
                     FORM_PLAIN,
                     {FIELD(TEXT, path), FIELD(TEXT, text), FIELD(JSON, value)}},
    [RECORD_DROP] = {"drop", FORM_PLAIN, {DATASET, FIELD(RANGES, ranges)}},
    [RECORD_PROTECT] = {"protect", FORM_OPTIONAL, {DATASET, FIELD(RANGES, ranges)}},
    [RECORD_REMNANTS] = {"remnants",
                         FORM_PLAIN,
                         {DATASET, FIELD(RANGES, ranges), FIELD(RANGES, shelved)}},
    [RECORD_SEAL] = {"seal",
                     FORM_PLAIN,
                     {DATASET, FIELD(RANGES, seal.tiles), FIELD(RANGES, seal.tidy)}},
    [RECORD_SCOPE] = {"scope", FORM_PLAIN, {DATASET, FIELD(RANGES, ranges)}},
    [RECORD_ROLLBACK] = {"rollback", FORM_PLAIN, {FIELD(NUMBER, number)}},
    [RECORD_UNDO] = {.name = "undo"},
    [RECORD_FORGET] = {.name = "forget"},
    [RECORD_REJECTION] = {"rejected",
                          FORM_OPTIONAL,
                          {ANSWER, FIELD(ERROR_NAME, answer.result.rejection)}},
    [RECORD_LEFT] = {"left", FORM_OPTIONAL, {FIELD(HASH, number)}},
    [RECORD_ORIGIN] = {"origin", FORM_OPTIONAL, {FIELD(JSON, value)}},
    [RECORD_TOTAL] = {"total", FORM_SETTING, {FIELD(NUMBER_OR_NULL, number)}},
    [RECORD_FINGERPRINT] = {"fingerprint", FORM_SETTING, {FIELD(TEXT, text)}},
    [RECORD_EPOCH] = {"epoch", FORM_SETTING, {FIELD(NUMBER, number)}},
    [RECORD_SHELVES] = {"shelves", FORM_SETTING, {FIELD(NUMBER, number)}},
    [RECORD_NEXT_ID] = {"next_id", FORM_SETTING, {FIELD(NUMBER, number)}},
    [RECORD_FOREIGN_END] = {"foreign_end", FORM_SETTING, {FIELD(NUMBER, number)}},
    [RECORD_LAST_RELEASE] = {"last_release", FORM_SETTING, {FIELD(NUMBER, number)}},
    [RECORD_HEADER] = {"header",
                       FORM_PLAIN,
                       {FIELD(NUMBER, header.commit), FIELD(NUMBER, header.blocks.start),
                        FIELD(SIZE, header.blocks), FIELD(NUMBER, header.end),
                        FIELD(HASH, header.hash), FIELD(SUPERBLOCK, header.superblock)}},
    [RECORD_OPEN] = {"open", FORM_PLAIN, {FIELD(NUMBER, file.mode), FIELD(HASH, file.inode)}},
    [RECORD_STOP] = {"stop", FORM_PLAIN, {FIELD(NUMBER, file.size), FIELD(HASH, file.modified)}},
    [RECORD_FREE] = {"free", FORM_OPTIONAL, {FIELD(RANGES, ranges)}},
    [RECORD_CUT] = {.name = "doubt"},
    [RECORD_CARRY] = {"carry",
                      FORM_PLAIN,
                      {FIELD(NUMBER, carry.place.start), FIELD(SIZE, carry.place),
                       FIELD(BYTES, carry.pattern)}},
    [RECORD_SYNCED] = {.name = "synced"},
};

#define PACKED_CHUNKS "chunks"
#define PACKED_TILES "tiles"

#define fields_foreach(field, kind)                                                                \
    for (const struct field *(field) = operations[kind].fields; (field)->type != FIELD_END;        \
         (field)++)

struct record record_of_answer(struct serial serial, struct result result)
{
    return (struct record){result.rejection == ERROR_NONE ? RECORD_RESULT : RECORD_REJECTION,
                           .answer = {serial, result}};
}

/* Encoding. With printf or jansson it would be a third of the work for a small chunk. */

static void put_text(struct buffer *text, const char *more)
{
    buffer_add(text, more, strlen(more));
}

/* For text that needs no escapes. */
static void put_quoted(struct buffer *text, const char *word)
{
    vec_reserve(text, strlen(word) + sizeof "\"\"");
    char *end = stpcpy(stpcpy(stpcpy(text->items + text->count, "\""), word), "\"");
    text->count = (size_t)(end - text->items);
}

static void put_number(struct buffer *text, uint64_t value, bool present)
{
    if (!present) {
        put_text(text, "null");
        return;
    }
    char digits[20];
    size_t first = sizeof digits;
    do {
        digits[--first] = (char)('0' + value % 10);
        value /= 10;
    } while (value > 0);
    buffer_add(text, digits + first, sizeof digits - first);
}

static void put_hash(struct buffer *text, uint64_t hash, bool known)
{
    if (known)
        put_quoted(text, text_hex(hash).text);
    else
        put_text(text, "null");
}

static void put_base64(struct buffer *text, const void *bytes, size_t size)
{
    char *digits = text_base64(bytes, size);
    put_quoted(text, digits);
    free(digits);
}

static int append(const char *bytes, size_t size, void *text)
{
    buffer_add(text, bytes, size);
    return 0;
}

/* Takes over the reference to `json`. */
static void put_json(struct buffer *text, json_t *json)
{
    if (json_dump_callback(json, append, text, JSON_COMPACT | JSON_ENCODE_ANY) != 0)
        memory_exhausted();
    json_decref(json);
}

static void encode_field(struct buffer *text, enum field_type type, const void *member)
{
    const uint64_t *number = member;
    const uint32_t *number_32 = member;
    const struct slot *slot = member;
    const struct tile *tile = member;
    const char *const *string = member;
    const struct buffer *bytes = member;
    switch (type) {
    case FIELD_NUMBER:
    case FIELD_NUMBER_OR_NULL:
        assert((*number < NUMBER_LIMIT || (*number == NO_NUMBER && type == FIELD_NUMBER_OR_NULL)) &&
               "I7: a replay would refuse it");
        put_number(text, *number, *number != NO_NUMBER);
        break;
    case FIELD_NUMBER_32:
    case FIELD_DATASET:
        put_number(text, *number_32, type != FIELD_DATASET || *number_32 != ALL_DATASETS);
        break;
    case FIELD_NUMBER_16:
        put_number(text, *(const uint16_t *)member, true);
        break;
    case FIELD_SIZE:
        put_number(text, range_size(*(const struct range *)member), true);
        break;
    case FIELD_HASH:
        put_hash(text, *number, true);
        break;
    case FIELD_SLOT_DIGEST:
        put_hash(text, slot->digest, (slot->flags & SLOT_UNCHECKED) == 0);
        break;
    case FIELD_TILE_HASH:
        put_hash(text, tile->hash, (tile->flags & TILE_UNCHECKED) == 0);
        break;
    case FIELD_ERROR_NAME:
        put_quoted(text, error_name(*(const enum error_code *)member));
        break;
    case FIELD_SUPERBLOCK:
        put_base64(text, member, SUPERBLOCK_SIZE);
        break;
    case FIELD_BYTES:
        put_base64(text, bytes->items, bytes->count);
        break;
    case FIELD_TEXT:
        put_json(text, *string != NULL ? json_string(*string) : json_null());
        break;
    case FIELD_JSON:
        put_json(text, json_incref(*(json_t *const *)member));
        break;
    case FIELD_RANGES:
        ranges_write_json(member, text);
        break;
    case FIELD_SCHEMA:
        put_json(text, json_incref((*(struct schema *const *)member)->json));
        break;
    case FIELD_END:
        break;
    }
}

void record_encode(struct buffer *text, const struct record *record)
{
    static const struct {
        const char *opening, *separator, *closing;
    } forms[] = {[FORM_PLAIN] = {"[", ",", "],"},
                 [FORM_SETTING] = {"[\"set\",{", ":", "}],"},
                 [FORM_OPTIONAL] = {"[\"set\",{},[", ",", "]],"}};
    const struct operation *operation = &operations[record->kind];
    put_text(text, forms[operation->form].opening);
    put_quoted(text, operation->name);
    fields_foreach (field, record->kind) {
        put_text(text, forms[operation->form].separator);
        encode_field(text, field->type, (const char *)record + field->offset);
    }
    put_text(text, forms[operation->form].closing);
}

void record_encode_packed(struct buffer *text, enum record_kind kind, uint32_t dataset,
                          const struct buffer *packed)
{
    assert(kind == RECORD_CHUNK || kind == RECORD_TILE);
    buffer_printf(text, "[\"%s\",%u,", kind == RECORD_CHUNK ? PACKED_CHUNKS : PACKED_TILES,
                  dataset);
    put_base64(text, packed->items, packed->count);
    put_text(text, "],");
}

/* Owning what a record points to */

static struct buffer copy_bytes(const struct buffer *bytes)
{
    return (struct buffer){memory_copy(bytes->items, bytes->count), bytes->count, bytes->count};
}

static void copy_members(struct record *record)
{
    fields_foreach (field, record->kind) {
        void *member = (char *)record + field->offset;
        if (field->type == FIELD_TEXT && *(char **)member != NULL)
            *(char **)member = memory_string(*(char **)member);
        else if (field->type == FIELD_JSON)
            json_incref(*(json_t **)member);
        else if (field->type == FIELD_RANGES)
            *(struct ranges *)member = ranges_copy(member);
        else if (field->type == FIELD_BYTES)
            *(struct buffer *)member = copy_bytes(member);
        else if (field->type == FIELD_SCHEMA)
            schema_retain(*(struct schema **)member);
    }
}

static void free_members(struct record *record)
{
    fields_foreach (field, record->kind) {
        void *member = (char *)record + field->offset;
        if (field->type == FIELD_TEXT)
            free(*(char **)member);
        else if (field->type == FIELD_JSON)
            json_decref(*(json_t **)member);
        else if (field->type == FIELD_RANGES)
            free(((struct ranges *)member)->items);
        else if (field->type == FIELD_BYTES)
            free(((struct buffer *)member)->items);
        else if (field->type == FIELD_SCHEMA)
            schema_release(*(struct schema **)member);
    }
}

void records_add(struct records *records, struct record record)
{
    copy_members(&record);
    vec_push(records, record);
}

void records_free(struct records *records)
{
    vec_foreach (record, records)
        free_members(record);
    vec_free(records);
}

/* Decoding */

static bool parse_hash(const json_t *argument, uint64_t *hash)
{
    return text_parse_hex(json_string_value(argument), hash);
}

static bool parse_superblock(const json_t *argument, void *superblock)
{
    struct buffer bytes = {0};
    bool valid = text_parse_base64(argument, &bytes) && bytes.count == SUPERBLOCK_SIZE;
    if (valid)
        memcpy(superblock, bytes.items, SUPERBLOCK_SIZE);
    vec_free(&bytes);
    return valid;
}

/* The member then owns what it points to. Only a schema says more of a failure than `false`. */
static bool decode_field(json_t *argument, enum field_type type, void *member, struct error *err)
{
    uint64_t number = NO_NUMBER;
    bool is_number = number_parse(argument, &number);
    bool is_null = json_is_null(argument);
    const char *string = json_string_value(argument);
    switch (type) {
    case FIELD_NUMBER:
    case FIELD_NUMBER_OR_NULL:
        *(uint64_t *)member = is_number ? number : NO_NUMBER;
        return is_number || (is_null && type == FIELD_NUMBER_OR_NULL);
    case FIELD_NUMBER_32:
        *(uint32_t *)member = (uint32_t)number;
        return is_number && number <= UINT32_MAX;
    case FIELD_NUMBER_16:
        *(uint16_t *)member = (uint16_t)number;
        return is_number && number <= UINT16_MAX;
    case FIELD_DATASET:
        *(uint32_t *)member = is_null ? ALL_DATASETS : (uint32_t)number;
        return is_null || (is_number && number != ALL_DATASETS && number < UINT32_MAX);
    case FIELD_SIZE:
        ((struct range *)member)->stop = ((struct range *)member)->start + number;
        return is_number;
    case FIELD_HASH:
        return parse_hash(argument, member);
    case FIELD_SLOT_DIGEST:
        ((struct slot *)member)->flags = is_null ? SLOT_UNCHECKED : 0;
        return is_null || parse_hash(argument, &((struct slot *)member)->digest);
    case FIELD_TILE_HASH:
        ((struct tile *)member)->flags = is_null ? TILE_UNCHECKED : 0;
        return is_null || parse_hash(argument, &((struct tile *)member)->hash);
    case FIELD_ERROR_NAME:
        *(enum error_code *)member = string != NULL ? error_named(string) : ERROR_NONE;
        return string != NULL;
    case FIELD_SUPERBLOCK:
        return parse_superblock(argument, member);
    case FIELD_BYTES:
        return text_parse_base64(argument, member);
    case FIELD_TEXT:
        *(char **)member = string != NULL ? memory_string(string) : NULL;
        return string != NULL || is_null;
    case FIELD_JSON:
        *(json_t **)member = json_incref(argument);
        return argument != NULL;
    case FIELD_RANGES:
        return ranges_from_json(argument, member);
    case FIELD_SCHEMA:
        return schema_parse(argument, member, err) == 0;
    case FIELD_END:
        break;
    }
    return false;
}

struct visit {
    record_visitor *visitor;
    void *context;
};

/* RECORD_KINDS if there is none. */
static enum record_kind kind_named(const char *name, bool is_setting)
{
    enum record_kind kind = 0;
    while (kind < RECORD_KINDS && (strcmp(operations[kind].name, name) != 0 ||
                                   (operations[kind].form == FORM_SETTING) != is_setting))
        kind++;
    return kind;
}

/* `source` is the operation, or the one argument of a setting. */
static int decode_record(enum record_kind kind, const json_t *source, struct visit visit,
                         struct error *err)
{
    struct record record;
    memset(&record, 0, sizeof record); /* all of the union */
    record.kind = kind;
    bool valid = true;
    size_t position = 1;
    fields_foreach (field, kind) {
        json_t *argument = operations[kind].form == FORM_SETTING
                               ? (json_t *)source
                               : json_array_get(source, position++);
        valid = valid && decode_field(argument, field->type, (char *)&record + field->offset, err);
    }
    int result = -1;
    if (valid)
        result = visit.visitor(visit.context, &record, err);
    else if (err->code == ERROR_NONE)
        record_malformed(err);
    free_members(&record);
    return result;
}

static int decode_settings(json_t *settings, struct visit visit, struct error *err)
{
    const char *name;
    json_t *argument;
    json_object_foreach (settings, name, argument) {
        enum record_kind kind = kind_named(name, true);
        if (kind == RECORD_KINDS)
            return record_malformed(err);
        if (decode_record(kind, argument, visit, err) != 0)
            return -1;
    }
    return 0;
}

static int decode_packed(enum record_kind kind, const json_t *operation, struct visit visit,
                         struct error *err)
{
    struct record record = {.kind = kind};
    struct packing packing = {0};
    packing.damaged =
        !decode_field(json_array_get(operation, 1), FIELD_DATASET, &record.dataset, err) ||
        !text_parse_base64(json_array_get(operation, 2), &packing.bytes);
    int result = 0;
    while (result == 0 && !packing.damaged &&
           (kind == RECORD_CHUNK ? unpack_slot(&packing, &record.number, &record.slot)
                                 : unpack_tile(&packing, &record.number, &record.tile)))
        result = visit.visitor(visit.context, &record, err);
    vec_free(&packing.bytes);
    return packing.damaged ? record_malformed(err) : result;
}

static const char *name_of(const json_t *operation)
{
    const char *name = json_string_value(json_array_get(operation, 0));
    return name != NULL ? name : "";
}

int record_decode(const json_t *operation, record_visitor *visit, void *context, struct error *err)
{
    bool is_optional = strcmp(name_of(operation), "set") == 0 && json_array_size(operation) > 2;
    if (is_optional)
        operation = json_array_get(operation, 2);
    const char *name = name_of(operation);
    enum record_kind kind = kind_named(name, false);
    struct visit each = {visit, context};
    int result = 0;
    if (kind != RECORD_KINDS)
        result = decode_record(kind, operation, each, err);
    else if (strcmp(name, "set") == 0)
        result = decode_settings(json_array_get(operation, 1), each, err);
    else if (strcmp(name, PACKED_CHUNKS) == 0)
        result = decode_packed(RECORD_CHUNK, operation, each, err);
    else if (strcmp(name, PACKED_TILES) == 0)
        result = decode_packed(RECORD_TILE, operation, each, err);
    else if (!is_optional)
        return error_set(err, ERROR_CORRUPT, "an operation is of no known kind");
    if (result == 0)
        return 0;
    err->code = ERROR_CORRUPT;
    return error_wrap(err, "operation \"%s\"", name);
}
