#include "daemon/h5/marks.h"

#include "base/endian.h"
#include "base/text.h"

static json_t *scalar(json_t *type, const void *bytes, size_t size)
{
    return json_pack("{so s[] so}", "type", type, "shape", "data", text_base64_json(bytes, size));
}

static json_t *number_value(uint64_t number)
{
    uint8_t bytes[8];
    store64(bytes, number);
    return scalar(json_string("<i8"), bytes, sizeof bytes);
}

/* Of fixed size, which spares a small header the 4 KiB of a heap. */
static json_t *ascii_value(const char *text)
{
    return scalar(json_sprintf("|S%zu", strlen(text)), text, strlen(text));
}

static json_t *text_value(const char *text)
{
    return json_pack("{ss s[] s[o]}", "type", "str", "shape", "items",
                     text_base64_json(text, strlen(text)));
}

void *mark_encode_ranges(const struct ranges *set)
{
    uint8_t *bytes = memory_resize(NULL, 16 * set->count);
    for (size_t i = 0; i < set->count; i++) {
        store64(bytes + 16 * i, set->items[i].start);
        store64(bytes + 16 * i + 8, set->items[i].stop - 1);
    }
    return bytes;
}

bool mark_is_ours(const char *name)
{
    static const char *const names[] = {MARK_STORE,    MARK_COMMIT, MARK_TOTAL,   MARK_FINGERPRINT,
                                        MARK_COMPLETE, MARK_SHARDS, MARK_MISSING, MARK_LAYOUT};
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        if (strcmp(name, names[i]) == 0)
            return true;
    }
    return false;
}

static json_t *if_set(bool flag)
{
    return flag ? json_true() : NULL;
}

json_t *marks_layout(const struct schema *schema)
{
    json_t *rows = json_object_get(schema->json, "rows");
    const char *compression = json_string_value(json_object_get(schema->json, "compression"));
    return json_pack("{so? so* so* so* so* ss*}", "rows", json_deep_copy(rows), "grows",
                     if_set(schema->grows), "shared", if_set(schema->shared), "spans",
                     if_set(schema->spans), "adopted", if_set(schema->adopted), "compression",
                     compression);
}

json_t *marks_of_root(const struct snapshot *snapshot)
{
    json_t *marks =
        json_pack("{so so so}", MARK_STORE, ascii_value(text_hex(snapshot->store_id).text),
                  MARK_COMMIT, number_value(snapshot->commit), MARK_COMPLETE,
                  scalar(json_string("|b1"), &(uint8_t){snapshot->complete}, 1));
    if (snapshot->total != TOTAL_UNKNOWN)
        json_object_set_new(marks, MARK_TOTAL, number_value(snapshot->total));
    if (snapshot->fingerprint != NULL)
        json_object_set_new(marks, MARK_FINGERPRINT, text_value(snapshot->fingerprint));
    return marks;
}

json_t *marks_of_stitched_root(const struct snapshot *snapshot, uint64_t shards)
{
    json_t *marks = marks_of_root(snapshot);
    json_object_del(marks, MARK_STORE);
    json_object_del(marks, MARK_COMMIT);
    json_object_set_new(marks, MARK_SHARDS, number_value(shards));
    return marks;
}

json_t *marks_of_dataset(const struct snapshot_dataset *dataset)
{
    json_t *marks = json_object();
    if (dataset->schema->value == NULL) {
        json_t *layout = marks_layout(dataset->schema);
        char *text = json_dumps(layout, JSON_COMPACT | JSON_ENSURE_ASCII);
        json_object_set_new(marks, MARK_LAYOUT, ascii_value(text));
        free(text);
        json_decref(layout);
    }
    return marks;
}

static bool parse_numbers(const json_t *value, struct buffer *bytes)
{
    const char *type = json_string_value(json_object_get(value, "type"));
    bool good = type != NULL && strcmp(type, "<i8") == 0 &&
                text_parse_base64(json_object_get(value, "data"), bytes);
    for (size_t at = 0; good && at < bytes->count; at += 8)
        good = at + 8 <= bytes->count && load64(bytes->items + at) < NUMBER_LIMIT;
    return good;
}

bool mark_parse_number(const json_t *value, uint64_t *number)
{
    struct buffer bytes = {0};
    bool good = parse_numbers(value, &bytes) && bytes.count == 8;
    if (good)
        *number = load64(bytes.items);
    vec_free(&bytes);
    return good;
}

bool mark_parse_ranges(const json_t *value, struct ranges *set)
{
    struct buffer bytes = {0};
    bool good = parse_numbers(value, &bytes) && bytes.count % 16 == 0;
    for (size_t at = 0; good && at < bytes.count; at += 16) {
        struct range range = {load64(bytes.items + at), load64(bytes.items + at + 8) + 1};
        good = range.start < range.stop;
        if (good)
            ranges_add(set, range);
    }
    vec_free(&bytes);
    return good;
}

char *mark_parse_text(const json_t *value)
{
    const json_t *item = json_array_get(json_object_get(value, "items"), 0);
    struct buffer bytes = {0};
    if (text_parse_base64(item != NULL ? item : json_object_get(value, "data"), &bytes))
        buffer_add(&bytes, "", 1);
    else
        vec_free(&bytes);
    return bytes.items;
}

bool marks_parse_store(const json_t *attrs, uint64_t *store_id, uint64_t *commit)
{
    char *store = mark_parse_text(json_object_get(attrs, MARK_STORE));
    bool marked = text_parse_hex(store, store_id) &&
                  mark_parse_number(json_object_get(attrs, MARK_COMMIT), commit);
    free(store);
    return marked;
}
