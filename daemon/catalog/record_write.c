#include "daemon/catalog/record.h"

#include "base/text.h"
#include "daemon/catalog/packed.h"

static int append(const char *bytes, size_t size, void *text)
{
    buffer_add(text, bytes, size);
    return 0;
}

void record_write(struct buffer *text, const json_t *operation)
{
    if (json_dump_callback(operation, append, text, JSON_COMPACT) != 0)
        memory_exhausted();
    buffer_add(text, ",", 1);
}

/* printf would be a third of the commit thread's work for small chunks. */
static char *begin(struct buffer *text, const char *opening)
{
    vec_reserve(text, RECORD_SIZE_LIMIT + 1);
    return stpcpy(text->items + text->count, opening);
}

static char *put_number(char *at, uint64_t value)
{
    char digits[20];
    size_t first = sizeof digits;
    do {
        digits[--first] = (char)('0' + value % 10);
        value /= 10;
    } while (value > 0);
    *at++ = ',';
    return mempcpy(at, digits + first, sizeof digits - first);
}

static char *put_hash(char *at, uint64_t hash, bool known)
{
    return known ? stpcpy(stpcpy(stpcpy(at, ",\""), text_hex(hash).text), "\"")
                 : stpcpy(at, ",null");
}

static void end(struct buffer *text, char *at)
{
    text->count = (size_t)(stpcpy(at, "],") - text->items);
}

void record_write_slot(struct buffer *text, uint32_t dataset, uint64_t chunk,
                       const struct slot *slot)
{
    char *at = put_number(put_number(begin(text, "[\"chunk\""), dataset), chunk);
    at = put_number(put_number(at, slot->start), slot->rows);
    end(text, put_hash(at, slot->digest, (slot->flags & SLOT_UNCHECKED) == 0));
}

void record_write_tile(struct buffer *text, uint32_t dataset, uint64_t number,
                       const struct tile *tile)
{
    char *at = put_number(put_number(begin(text, "[\"tile\""), dataset), number);
    at = put_number(put_number(put_number(at, tile->address), tile->size), tile->mask);
    end(text, put_hash(at, tile->hash, (tile->flags & TILE_UNCHECKED) == 0));
}

/* An operation that is newer than the format travels behind an empty "set". A release that does not
 * know it then skips it, where it would otherwise call the manifest damaged. */
#define OPTIONAL_OPENING "[\"set\",{},"

json_t *record_protect(const struct dataset *dataset, const struct ranges *chunks)
{
    return json_pack("[s{}[soo]]", "set", "protect", number_json(dataset->id),
                     ranges_to_json(chunks));
}

void record_drop(json_t *operations, const struct dataset *dataset, const struct ranges *chunks)
{
    if (chunks->count > 0)
        json_array_append_new(operations,
                              json_pack("[so?o]", "drop",
                                        dataset != NULL ? number_json(dataset->id) : NULL,
                                        ranges_to_json(chunks)));
}

void record_drop_damaged(json_t *operations, const struct catalog *catalog,
                         const struct dataset *damaged, const struct ranges *chunks)
{
    bool any_protected = false;
    vec_foreach (dataset, &catalog->datasets)
        any_protected = any_protected || (*dataset)->once_complete.count > 0;
    if (!any_protected) {
        record_drop(operations, NULL, chunks);
        return;
    }
    vec_foreach (dataset, &catalog->datasets) {
        struct ranges own = ranges_copy(chunks);
        if (!catalog_belong_together(catalog, damaged, *dataset))
            ranges_remove_all(&own, &(*dataset)->once_complete);
        if (dataset_has_chunks(*dataset))
            record_drop(operations, *dataset, &own);
        vec_free(&own);
    }
}

void record_write_serial(struct buffer *text, struct serial serial, struct result result)
{
    bool rejected = result.rejection != ERROR_NONE;
    char *at = begin(text, rejected ? OPTIONAL_OPENING "[\"rejected\"" : "[\"serial\"");
    at = put_number(put_hash(at, serial.client, true), serial.number);
    at = put_number(put_number(at, serial.floor), result.value);
    if (rejected)
        at = stpcpy(stpcpy(stpcpy(at, ",\""), error_name(result.rejection)), "\"]");
    end(text, at);
}

void record_write_left(struct buffer *text, uint64_t client)
{
    end(text, stpcpy(put_hash(begin(text, OPTIONAL_OPENING "[\"left\""), client, true), "]"));
}

#define PACKED_PORTION (256 * KIB)

struct dump {
    struct buffer text;
    record_emit *emit;
    void *context;
    struct error *err;
    int result;
};

static void emit_over(struct dump *dump, size_t size)
{
    if (dump->text.count <= size)
        return;
    if (dump->result == 0)
        dump->result = dump->emit(dump->context, &dump->text, dump->err);
    dump->text.count = 0;
}

static void dump_new(struct dump *dump, json_t *operation)
{
    record_write(&dump->text, operation);
    json_decref(operation);
    emit_over(dump, MIB);
}

static void dump_attrs(struct dump *dump, const char *path, json_t *attrs)
{
    const char *name;
    json_t *value;
    json_object_foreach (attrs, name, value)
        dump_new(dump, json_pack("[sssO]", "attr", path, name, value));
}

static void dump_packing_over(struct dump *dump, const char *name, uint32_t dataset,
                              struct packing *packing, size_t size)
{
    if (packing->bytes.count <= size)
        return;
    char *base64 = text_base64(packing->bytes.items, packing->bytes.count);
    buffer_printf(&dump->text, "[\"%s\",%u,\"%s\"],", name, dataset, base64);
    free(base64);
    vec_free(&packing->bytes);
    *packing = (struct packing){0};
    emit_over(dump, MIB);
}

static void dump_tiles(struct dump *dump, const struct dataset *dataset, uint64_t changed_from)
{
    struct packing packing = {0};
    const struct tile *tile;
    table_foreach (tile, number, &dataset->tiles, 0, UINT64_MAX) {
        if (tile->changed >= changed_from)
            pack_tile(&packing, number, tile);
        dump_packing_over(dump, "tiles", dataset->id, &packing, PACKED_PORTION);
    }
    dump_packing_over(dump, "tiles", dataset->id, &packing, 0);
}

static void dump_dataset(struct dump *dump, const struct dataset *dataset)
{
    dump_new(dump, json_pack("[sIO]", "define", (json_int_t)dataset->id, dataset->schema->json));
    dump_attrs(dump, dataset->schema->name, dataset->attrs);
    if (dataset->remnant_rows.count > 0)
        dump_new(dump, json_pack("[sIoo]", "remnants", (json_int_t)dataset->id,
                                 ranges_to_json(&dataset->remnant_rows),
                                 ranges_to_json(&dataset->shelved_remnant_rows)));
    struct packing packing = {0};
    const struct slot *slot;
    table_foreach (slot, chunk, &dataset->slots, 0, UINT64_MAX) {
        pack_slot(&packing, chunk, slot);
        dump_packing_over(dump, "chunks", dataset->id, &packing, PACKED_PORTION);
    }
    dump_packing_over(dump, "chunks", dataset->id, &packing, 0);
    dump_tiles(dump, dataset, 0);
    if (dataset->once_complete.count > 0)
        dump_new(dump, record_protect(dataset, &dataset->once_complete));
}

static void dump_serial(void *context, struct serial serial, struct result result)
{
    struct dump *dump = context;
    record_write_serial(&dump->text, serial, result);
    emit_over(dump, MIB);
}

int record_dump(const struct catalog *catalog, record_emit *emit, void *context, struct error *err)
{
    struct dump dump = {.emit = emit, .context = context, .err = err};
    uint64_t total = catalog->declared_total;
    dump_new(&dump,
             json_pack("[s{so ss? so so so so so}]", "set", "total",
                       total != TOTAL_UNKNOWN ? number_json(total) : json_null(), "fingerprint",
                       catalog->fingerprint, "epoch", number_json(catalog->epoch), "shelves",
                       number_json(catalog->shelves), "next_id", number_json(catalog->next_id),
                       "foreign_end", number_json(catalog->foreign_end), "last_release",
                       number_json(catalog->last_release)));
    if (catalog->origin != NULL)
        dump_new(&dump, json_pack("[s{}[sO]]", "set", "origin", catalog->origin));
    const char *path;
    json_t *attrs;
    json_object_foreach (catalog->groups, path, attrs) {
        if (*path != '\0')
            dump_new(&dump, json_pack("[ss]", "group", path));
        dump_attrs(&dump, path, attrs);
    }
    vec_foreach (dataset, &catalog->datasets)
        dump_dataset(&dump, *dataset);
    serials_visit(catalog->serials, dump_serial, &dump);
    emit_over(&dump, 0);
    vec_free(&dump.text);
    return dump.result;
}

int record_dump_tiles_since(const struct catalog *catalog, uint64_t commit, record_emit *emit,
                            void *context, struct error *err)
{
    struct dump dump = {.emit = emit, .context = context, .err = err};
    vec_foreach (dataset, &catalog->datasets)
        dump_tiles(&dump, *dataset, commit + 1);
    emit_over(&dump, 0);
    vec_free(&dump.text);
    return dump.result;
}
