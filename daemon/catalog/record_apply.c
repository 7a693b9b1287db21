#include "daemon/catalog/record.h"

#include "base/text.h"
#include "daemon/catalog/packed.h"

#include <inttypes.h>

static int malformed(struct error *err)
{
    return error_set(err, ERROR_CORRUPT, "its arguments are malformed");
}

/* Reads `count` arguments, from the one at `first` on. */
static bool numbers(const json_t *operation, size_t first, size_t count, uint64_t *values)
{
    for (size_t i = 0; i < count; i++)
        if (!number_parse(json_array_get(operation, first + i), &values[i]))
            return false;
    return true;
}

/* A hash, or null for one that is not known. */
static bool hash_at(const json_t *operation, size_t at, uint64_t *hash, bool *known)
{
    *known = !json_is_null(json_array_get(operation, at));
    return !*known || text_parse_hex(json_string_value(json_array_get(operation, at)), hash);
}

static const char *path_of(const json_t *operation)
{
    const char *path = json_string_value(json_array_get(operation, 1));
    char *normal = NULL;
    struct error ignored = {0};
    bool is_normal = schema_normal_path(path, &normal, &ignored) == 0 && strcmp(path, normal) == 0;
    error_clear(&ignored);
    free(normal);
    return is_normal ? path : NULL;
}

/* The dataset that the first argument names, if it has tiles. */
static struct dataset *dataset_of(const struct catalog *catalog, const json_t *operation)
{
    uint64_t id = 0;
    struct dataset *dataset = numbers(operation, 1, 1, &id) ? catalog_dataset(catalog, id) : NULL;
    return dataset != NULL && dataset->schema->value == NULL ? dataset : NULL;
}

static int apply_define(struct catalog *catalog, const json_t *operation, struct error *err)
{
    uint64_t id = 0;
    size_t count = catalog->datasets.count;
    if (!numbers(operation, 1, 1, &id) || id == 0 || id >= UINT32_MAX ||
        (count > 0 && id <= catalog->datasets.items[count - 1]->id))
        return malformed(err);
    struct schema *schema = NULL;
    if (schema_parse(json_array_get(operation, 2), &schema, err) != 0)
        return -1;
    if (catalog_check_name(catalog, schema->name, err) != 0)
        return schema_abandon(&schema, err);
    catalog_add(catalog, (uint32_t)id, schema);
    return 0;
}

static int apply_reshape(struct catalog *catalog, const json_t *operation, struct error *err)
{
    struct dataset *dataset = dataset_of(catalog, operation);
    json_t *length = json_array_get(operation, 2);
    struct schema *schema = NULL;
    if (dataset == NULL || !dataset_has_chunks(dataset) || length == NULL)
        return malformed(err);
    if (schema_reshape(dataset->schema, length, &schema, err) != 0)
        return -1;
    catalog_reshape(dataset, schema);
    return 0;
}

static int apply_group(struct catalog *catalog, const json_t *operation, struct error *err)
{
    const char *path = path_of(operation);
    if (path == NULL)
        return malformed(err);
    if (catalog_check_name(catalog, path, err) != 0)
        return -1;
    catalog_add_group(catalog, path);
    return 0;
}

static int apply_delete(struct catalog *catalog, const json_t *operation, struct error *err)
{
    const char *path = path_of(operation);
    if (path == NULL)
        return malformed(err);
    catalog_delete(catalog, path);
    return 0;
}

static int apply_attr(struct catalog *catalog, const json_t *operation, struct error *err)
{
    const char *path = path_of(operation);
    json_t *attrs = path != NULL ? catalog_attrs(catalog, path) : NULL;
    const char *name = json_string_value(json_array_get(operation, 2));
    json_t *value = json_array_get(operation, 3);
    if (attrs == NULL || name == NULL || *name == '\0')
        return malformed(err);
    if (json_is_null(value))
        json_object_del(attrs, name);
    else if (value_check(value, err) == 0)
        json_object_set(attrs, name, value);
    else
        return -1;
    return 0;
}

static bool set_one(struct catalog *catalog, const char *key, const json_t *value)
{
    if (strcmp(key, "fingerprint") == 0) {
        free(catalog->fingerprint);
        catalog->fingerprint =
            json_is_string(value) ? memory_string(json_string_value(value)) : NULL;
        return json_is_string(value) || json_is_null(value);
    }
    uint64_t number = TOTAL_UNKNOWN;
    bool is_total = strcmp(key, "total") == 0;
    if (!(is_total && json_is_null(value)) && !number_parse(value, &number))
        return false;
    if (is_total) {
        catalog->declared_total = number;
    } else if (strcmp(key, "epoch") == 0) {
        catalog->epoch = number;
    } else if (strcmp(key, "last_release") == 0) {
        catalog->last_release = number;
    } else if (strcmp(key, "foreign_end") == 0) {
        catalog->foreign_end = number;
    } else if (strcmp(key, "shelves") == 0 && number < UINT32_MAX && number >= catalog->shelves) {
        catalog->shelves = (uint32_t)number;
    } else if (strcmp(key, "next_id") == 0 && number < UINT32_MAX) {
        catalog->next_id = MAX(catalog->next_id, (uint32_t)number);
    } else {
        return false;
    }
    return true;
}

static int apply_set(struct catalog *catalog, const json_t *operation, struct error *err)
{
    const char *key;
    json_t *value;
    json_object_foreach (json_array_get(operation, 1), key, value)
        if (!set_one(catalog, key, value))
            return malformed(err);
    return 0;
}

static int set_slot(struct catalog *catalog, struct dataset *dataset, uint64_t chunk,
                    struct slot slot, struct error *err)
{
    const struct schema *schema = dataset->schema;
    const struct slot *old = table_get(&dataset->slots, chunk);
    bool same_rows = old != NULL && old->start == slot.start && old->rows == slot.rows;
    bool placed = schema->layout == LAYOUT_RAGGED
                      ? same_rows || !ranges_touch(&dataset->kept_rows, slot_rows(&slot))
                      : slot.start % schema->chunk_rows == 0 &&
                            slot.start / schema->chunk_rows == chunk && slot.rows > 0 &&
                            slot.rows <= schema->chunk_rows;
    if (!placed || slot.start + slot.rows > schema_row_limit(schema) ||
        slot.shelf > catalog->shelves)
        return error_set(err, ERROR_CORRUPT, "chunk %" PRIu64 " is misplaced", chunk);
    catalog_set_slot(catalog, dataset, chunk, slot);
    return 0;
}

static int set_tile(struct catalog *catalog, struct dataset *dataset, uint64_t number,
                    struct tile tile, struct error *err)
{
    const struct schema *schema = dataset->schema;
    uint16_t plain = schema_plain_mask(schema);
    /* Filters can add bytes, but none doubles them. */
    bool sized = tile.mask == plain ? tile.size == schema->tile_size
                                    : tile.size > 0 && tile.size <= 2 * schema->tile_size + MIB;
    if (number >= TILE_COUNT_LIMIT || tile.address == 0 || !sized || tile.mask > plain ||
        !ranges_touch(&dataset->kept_rows, schema_tile_rows(schema, number)))
        return error_set(err, ERROR_CORRUPT, "tile %" PRIu64 " is misplaced", number);
    catalog_set_tile(catalog, dataset, number, tile);
    return 0;
}

static int apply_chunk(struct catalog *catalog, const json_t *operation, struct error *err)
{
    struct dataset *dataset = dataset_of(catalog, operation);
    uint64_t given[3];
    struct slot slot = {0};
    bool known = false;
    if (dataset == NULL || !numbers(operation, 2, 3, given) ||
        !hash_at(operation, 5, &slot.digest, &known))
        return malformed(err);
    slot.flags = known ? 0 : SLOT_UNCHECKED;
    slot.start = given[1];
    slot.rows = given[2];
    return set_slot(catalog, dataset, given[0], slot, err);
}

static int apply_tile(struct catalog *catalog, const json_t *operation, struct error *err)
{
    struct dataset *dataset = dataset_of(catalog, operation);
    uint64_t given[4];
    struct tile tile = {0};
    bool known = false;
    if (dataset == NULL || !numbers(operation, 2, 4, given) || given[2] > UINT32_MAX ||
        given[3] > UINT16_MAX || !hash_at(operation, 6, &tile.hash, &known))
        return malformed(err);
    tile.flags = known ? 0 : TILE_UNCHECKED;
    tile.address = given[1];
    tile.size = (uint32_t)given[2];
    tile.mask = (uint16_t)given[3];
    return set_tile(catalog, dataset, given[0], tile, err);
}

static int apply_packed(struct catalog *catalog, const json_t *operation, struct error *err)
{
    struct dataset *dataset = dataset_of(catalog, operation);
    bool of_tiles = strcmp(json_string_value(json_array_get(operation, 0)), "tiles") == 0;
    struct packing packing = {0};
    bool readable =
        dataset != NULL && text_parse_base64(json_array_get(operation, 2), &packing.bytes);
    int result = readable ? 0 : malformed(err);
    uint64_t index = 0;
    struct slot slot;
    struct tile tile;
    while (result == 0 && !of_tiles && unpack_slot(&packing, &index, &slot))
        result = set_slot(catalog, dataset, index, slot, err);
    while (result == 0 && of_tiles && unpack_tile(&packing, &index, &tile))
        result = set_tile(catalog, dataset, index, tile, err);
    vec_free(&packing.bytes);
    return packing.damaged ? malformed(err) : result;
}

static int apply_remnants(struct catalog *catalog, const json_t *operation, struct error *err)
{
    struct ranges rows = {0};
    struct ranges listed = {0};
    struct dataset *dataset = dataset_of(catalog, operation);
    bool valid = dataset != NULL && dataset_has_chunks(dataset) &&
                 table_next(&dataset->slots, &(uint64_t){0}) == NULL &&
                 ranges_from_json(json_array_get(operation, 2), &rows) &&
                 ranges_from_json(json_array_get(operation, 3), &listed) &&
                 ranges_end(&rows) <= schema_row_limit(dataset->schema);
    struct ranges shelved = ranges_intersect(&rows, &listed);
    if (valid)
        catalog_add_remnants(dataset, &rows, &shelved);
    vec_free(&rows);
    vec_free(&listed);
    vec_free(&shelved);
    return valid ? 0 : malformed(err);
}

static int apply_origin(struct catalog *catalog, const json_t *operation, struct error *err)
{
    json_t *origin = json_array_get(operation, 1);
    if (!json_is_object(origin))
        return malformed(err);
    json_decref(catalog->origin);
    catalog->origin = json_incref(origin);
    return 0;
}

static int apply_drop(struct catalog *catalog, const json_t *operation, struct error *err)
{
    struct ranges chunks = {0};
    struct dataset *only = dataset_of(catalog, operation);
    bool valid = (only != NULL || json_is_null(json_array_get(operation, 1))) &&
                 ranges_from_json(json_array_get(operation, 2), &chunks);
    for (size_t i = 0; valid && i < chunks.count; i++) {
        if (only != NULL)
            catalog_drop_from(catalog, only, chunks.items[i]);
        else
            catalog_drop(catalog, chunks.items[i]);
    }
    vec_free(&chunks);
    return valid ? 0 : malformed(err);
}

static int apply_protect(struct catalog *catalog, const json_t *operation, struct error *err)
{
    struct ranges chunks = {0};
    struct dataset *dataset = dataset_of(catalog, operation);
    bool valid = dataset != NULL && ranges_from_json(json_array_get(operation, 2), &chunks);
    if (valid)
        ranges_add_all(&dataset->once_complete, &chunks);
    vec_free(&chunks);
    return valid ? 0 : malformed(err);
}

static int apply_rollback(struct catalog *catalog, const json_t *operation, struct error *err)
{
    uint64_t first = 0;
    if (!numbers(operation, 1, 1, &first) || catalog->shelves == UINT32_MAX)
        return malformed(err);
    catalog_rollback(catalog, first);
    return 0;
}

static int apply_undo(struct catalog *catalog, const json_t *operation, struct error *err)
{
    if (json_array_size(operation) != 1 || catalog->shelves == 0)
        return malformed(err);
    catalog_undo(catalog);
    return 0;
}

static int apply_forget(struct catalog *catalog, const json_t *operation, struct error *err)
{
    if (json_array_size(operation) != 1)
        return malformed(err);
    catalog_forget(catalog);
    return 0;
}

static int remember_result(struct catalog *catalog, const json_t *operation,
                           enum error_code rejection, struct error *err)
{
    uint64_t client = 0;
    uint64_t given[3];
    if (!text_parse_hex(json_string_value(json_array_get(operation, 1)), &client) ||
        !numbers(operation, 2, 3, given))
        return malformed(err);
    serials_add(catalog->serials, (struct serial){client, given[0], given[1]},
                (struct result){.value = given[2], .rejection = rejection});
    return 0;
}

static int apply_serial(struct catalog *catalog, const json_t *operation, struct error *err)
{
    return remember_result(catalog, operation, ERROR_NONE, err);
}

static int apply_rejected(struct catalog *catalog, const json_t *operation, struct error *err)
{
    const char *name = json_string_value(json_array_get(operation, 5));
    return name != NULL ? remember_result(catalog, operation, error_named(name), err)
                        : malformed(err);
}

static int apply_left(struct catalog *catalog, const json_t *operation, struct error *err)
{
    uint64_t client = 0;
    if (!text_parse_hex(json_string_value(json_array_get(operation, 1)), &client))
        return malformed(err);
    serials_forget(catalog->serials, client);
    return 0;
}

/* The operation that travels behind an empty "set", or NULL. */
static const json_t *unwrap_optional(const json_t *operation)
{
    const char *name = json_string_value(json_array_get(operation, 0));
    return name != NULL && strcmp(name, "set") == 0 ? json_array_get(operation, 2) : NULL;
}

int record_apply(struct catalog *catalog, const json_t *operation, struct error *err)
{
    static const struct {
        const char *name;
        int (*apply)(struct catalog *catalog, const json_t *operation, struct error *err);
    } operations[] = {
        {"chunk", apply_chunk},       {"serial", apply_serial}, {"tile", apply_tile},
        {"chunks", apply_packed},     {"tiles", apply_packed},  {"define", apply_define},
        {"reshape", apply_reshape},   {"group", apply_group},   {"delete", apply_delete},
        {"attr", apply_attr},         {"set", apply_set},       {"drop", apply_drop},
        {"rollback", apply_rollback}, {"undo", apply_undo},     {"forget", apply_forget},
        {"rejected", apply_rejected}, {"left", apply_left},     {"protect", apply_protect},
        {"remnants", apply_remnants}, {"origin", apply_origin},
    };
    const json_t *optional = unwrap_optional(operation);
    if (optional != NULL)
        operation = optional;
    const char *name = json_string_value(json_array_get(operation, 0));
    for (size_t i = 0; name != NULL && i < COUNT_OF(operations); i++) {
        if (strcmp(name, operations[i].name) != 0)
            continue;
        if (operations[i].apply(catalog, operation, err) == 0)
            return 0;
        err->code = ERROR_CORRUPT;
        return error_wrap(err, "operation \"%s\"", name);
    }
    return optional != NULL ? 0 : error_set(err, ERROR_CORRUPT, "an operation is of no known kind");
}

static bool has_its_tiles(const struct dataset *dataset)
{
    if (dataset->schema->adopted && !dataset_has_chunks(dataset))
        return true; /* its writer may have left parts of it to the fill value */
    struct ranges in_chunks = ranges_copy(&dataset->kept_rows);
    ranges_remove_all(&in_chunks, &dataset->remnant_rows);
    bool all = true;
    vec_foreach (rows, &in_chunks) {
        struct range wanted = schema_tiles(dataset->schema, *rows);
        for (uint64_t number = wanted.start; all && number < wanted.stop; number++)
            all = table_get(&dataset->tiles, number) != NULL;
    }
    vec_free(&in_chunks);
    return all;
}

int record_check(const struct catalog *catalog, struct error *err)
{
    vec_foreach (dataset, &catalog->datasets) {
        const struct schema *schema = (*dataset)->schema;
        if (!has_its_tiles(*dataset) ||
            (!schema->grows && ranges_end(&(*dataset)->live_rows) > schema->shape[0]))
            return error_set(err, ERROR_CORRUPT,
                             "the chunks of \"%s\" do not agree with its tiles or its shape",
                             schema->name);
    }
    return 0;
}
