/* Applies records. One from a manifest may be anything, so each is checked against the catalog. */
#include "daemon/catalog/record.h"

#include <inttypes.h>

static bool is_normal_path(const char *path)
{
    char *normal = NULL;
    struct error ignored = {0};
    bool is_normal = schema_normal_path(path, &normal, &ignored) == 0 && strcmp(path, normal) == 0;
    error_clear(&ignored);
    free(normal);
    return is_normal;
}

static int apply_define(struct catalog *catalog, const struct record *record, struct error *err)
{
    size_t count = catalog->datasets.count;
    if (record->dataset <= (count > 0 ? catalog->datasets.items[count - 1]->id : 0))
        return record_malformed(err);
    if (catalog_check_name(catalog, record->schema->name, err) != 0)
        return -1;
    catalog_add(catalog, record->dataset, schema_retain(record->schema));
    return 0;
}

static int apply_attr(struct catalog *catalog, const struct record *record, struct error *err)
{
    json_t *attrs = catalog_attrs(catalog, record->path);
    if (attrs == NULL || record->text == NULL || *record->text == '\0')
        return record_malformed(err);
    if (json_is_null(record->value))
        json_object_del(attrs, record->text);
    else if (value_check(record->value, err) == 0)
        json_object_set(attrs, record->text, record->value);
    else
        return -1;
    return 0;
}

static int apply_to_path(struct catalog *catalog, const struct record *record, struct error *err)
{
    if (!is_normal_path(record->path))
        return record_malformed(err);
    if (record->kind == RECORD_ATTR)
        return apply_attr(catalog, record, err);
    if (record->kind == RECORD_DELETE)
        catalog_delete(catalog, record->path);
    else if (catalog_check_name(catalog, record->path, err) == 0)
        catalog_add_group(catalog, record->path);
    else
        return -1;
    return 0;
}

static int apply_chunk(struct catalog *catalog, struct dataset *dataset, uint64_t chunk,
                       struct slot slot, struct error *err)
{
    const struct schema *schema = dataset->schema;
    const struct slot *old = table_get(&dataset->slots, chunk);
    bool same_rows = old != NULL && old->start == slot.start && old->rows == slot.rows;
    bool placed = schema->layout == LAYOUT_RAGGED
                      ? same_rows || !paged_ranges_touch(&dataset->kept_rows, slot_rows(&slot))
                      : slot.start % schema->chunk_rows == 0 &&
                            slot.start / schema->chunk_rows == chunk && slot.rows > 0 &&
                            slot.rows <= schema->chunk_rows;
    if (!placed || slot.start + slot.rows > schema_row_limit(schema) ||
        slot.shelf > catalog->shelves)
        return error_set(err, ERROR_CORRUPT, "chunk %" PRIu64 " is misplaced", chunk);
    catalog_set_slot(catalog, dataset, chunk, slot);
    return 0;
}

static int apply_tile(struct catalog *catalog, struct dataset *dataset, uint64_t number,
                      struct tile tile, struct error *err)
{
    const struct schema *schema = dataset->schema;
    uint16_t plain = schema_plain_mask(schema);
    /* Filters can add bytes, but none doubles them. */
    bool sized = tile.mask == plain ? tile.size == schema->tile_size
                                    : tile.size > 0 && tile.size <= 2 * schema->tile_size + MIB;
    if (number >= TILE_COUNT_LIMIT || tile.address == 0 || !sized || tile.mask > plain ||
        !paged_ranges_touch(&dataset->kept_rows, schema_tile_rows(schema, number)))
        return error_set(err, ERROR_CORRUPT, "tile %" PRIu64 " is misplaced", number);
    catalog_set_tile(catalog, dataset, number, tile);
    return 0;
}

static int apply_reshape(struct catalog *catalog, struct dataset *dataset, uint64_t length,
                         struct error *err)
{
    if (!dataset_has_chunks(dataset))
        return record_malformed(err);
    struct schema *schema = NULL;
    if (schema_reshape(dataset->schema, length, &schema, err) != 0)
        return -1;
    catalog_reshape(catalog, dataset, schema);
    return 0;
}

static int apply_remnants(struct catalog *catalog, struct dataset *dataset,
                          const struct record *record, struct error *err)
{
    if (!dataset_has_chunks(dataset) || table_next(&dataset->slots, &(uint64_t){0}) != NULL ||
        ranges_end(&record->ranges) > schema_row_limit(dataset->schema))
        return record_malformed(err);
    struct ranges shelved = ranges_intersect(&record->ranges, &record->shelved);
    catalog_add_remnants(catalog, dataset, &record->ranges, &shelved);
    vec_free(&shelved);
    return 0;
}

static int apply_seal(struct dataset *dataset, const struct record *record, struct error *err)
{
    if (!dataset->schema->shared)
        return record_malformed(err);
    vec_foreach (numbers, &record->seal.tiles) {
        struct tile *tile;
        table_foreach (tile, number, &dataset->tiles, numbers->start, numbers->stop) {
            tile->flags = (uint16_t)((tile->flags | TILE_SEALED) & ~TILE_TIDY);
            if (ranges_contain(&record->seal.tidy, number))
                tile->flags |= TILE_TIDY;
        }
    }
    return 0;
}

static int apply_to_dataset(struct catalog *catalog, const struct record *record, struct error *err)
{
    struct dataset *dataset = catalog_dataset(catalog, record->dataset);
    if (dataset == NULL || dataset->schema->value != NULL) /* a value has no chunks or tiles */
        return record_malformed(err);
    switch (record->kind) {
    case RECORD_CHUNK:
        return apply_chunk(catalog, dataset, record->number, record->slot, err);
    case RECORD_TILE:
        return apply_tile(catalog, dataset, record->number, record->tile, err);
    case RECORD_RESHAPE:
        return apply_reshape(catalog, dataset, record->number, err);
    case RECORD_REMNANTS:
        return apply_remnants(catalog, dataset, record, err);
    case RECORD_SEAL:
        return apply_seal(dataset, record, err);
    case RECORD_SCOPE:
        ranges_add_all(&dataset->scope, &record->ranges);
        return 0;
    case RECORD_PROTECT:
        catalog_protect(catalog, dataset, &record->ranges);
        return 0;
    default:
        catalog_drop_from(catalog, dataset, &record->ranges);
        return 0;
    }
}

static bool suits_run(const struct catalog *catalog, const struct record *record)
{
    switch (record->kind) {
    case RECORD_ROLLBACK:
        return catalog->shelves < UINT32_MAX;
    case RECORD_UNDO:
        return catalog->shelves > 0;
    case RECORD_SHELVES:
        return record->number < UINT32_MAX && record->number >= catalog->shelves;
    case RECORD_NEXT_ID:
        return record->number < UINT32_MAX;
    case RECORD_ORIGIN:
        return json_is_object(record->value);
    default:
        return true;
    }
}

int catalog_apply(struct catalog *catalog, const struct record *record, struct error *err)
{
    if (!suits_run(catalog, record))
        return record_malformed(err);
    switch (record->kind) {
    case RECORD_DEFINE:
        return apply_define(catalog, record, err);
    case RECORD_GROUP:
    case RECORD_DELETE:
    case RECORD_ATTR:
        return apply_to_path(catalog, record, err);
    case RECORD_CHUNK:
    case RECORD_TILE:
    case RECORD_RESHAPE:
    case RECORD_REMNANTS:
    case RECORD_SEAL:
    case RECORD_SCOPE:
    case RECORD_PROTECT:
        return apply_to_dataset(catalog, record, err);
    case RECORD_DROP:
        if (record->dataset != ALL_DATASETS)
            return apply_to_dataset(catalog, record, err);
        catalog_drop(catalog, &record->ranges);
        break;
    case RECORD_ROLLBACK:
        catalog_rollback(catalog, record->number);
        break;
    case RECORD_UNDO:
        catalog_undo(catalog);
        break;
    case RECORD_FORGET:
        catalog_forget(catalog);
        break;
    case RECORD_RESULT:
    case RECORD_REJECTION:
        serials_add(catalog->serials, record->answer.serial, record->answer.result);
        break;
    case RECORD_LEFT:
        serials_forget(catalog->serials, record->number);
        break;
    case RECORD_ORIGIN:
        json_decref(catalog->origin);
        catalog->origin = json_incref(record->value);
        break;
    case RECORD_TOTAL:
        catalog->declared_total = record->number;
        break;
    case RECORD_FINGERPRINT:
        free(catalog->fingerprint);
        catalog->fingerprint = record->text != NULL ? memory_string(record->text) : NULL;
        break;
    case RECORD_EPOCH:
        catalog->epoch = record->number;
        break;
    case RECORD_SHELVES:
        catalog->shelves = (uint32_t)record->number;
        break;
    case RECORD_NEXT_ID:
        catalog->next_id = MAX(catalog->next_id, (uint32_t)record->number);
        break;
    case RECORD_FOREIGN_END:
        catalog->foreign_end = record->number;
        break;
    case RECORD_LAST_RELEASE:
        catalog->last_release = record->number;
        break;
    case RECORD_HEADER:
    case RECORD_OPEN:
    case RECORD_STOP:
    case RECORD_FREE:
    case RECORD_CUT:
    case RECORD_CARRY:
    case RECORD_SYNCED:
    case RECORD_KINDS:
        break;
    }
    return 0;
}

static int visit(void *catalog, const struct record *record, struct error *err)
{
    return catalog_apply(catalog, record, err);
}

int record_apply(struct catalog *catalog, const json_t *operation, struct error *err)
{
    return record_decode(operation, visit, catalog, err);
}

static bool has_its_tiles(const struct dataset *dataset)
{
    if (dataset->schema->adopted && !dataset_has_chunks(dataset))
        return true; /* its writer may have left parts of it to the fill value */
    struct ranges in_chunks = paged_ranges_copy(&dataset->kept_rows);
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
            (!schema->grows && paged_ranges_end(&(*dataset)->live_rows) > schema->shape[0]))
            return error_set(err, ERROR_CORRUPT,
                             "the chunks of \"%s\" do not agree with its tiles or its shape",
                             schema->name);
    }
    return 0;
}
