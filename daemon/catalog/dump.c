/* A whole catalog as records, for a new manifest. */
#include "daemon/catalog/record.h"

#include "daemon/catalog/packed.h"

#define PACKED_PORTION (256 * KIB)

struct dump {
    struct buffer text;
    record_emit *emit;
    void *context;
    struct error *err;
    int result;
};

static void emit_if_over(struct dump *dump, size_t size)
{
    if (dump->text.count <= size)
        return;
    if (dump->result == 0)
        dump->result = dump->emit(dump->context, &dump->text, dump->err);
    dump->text.count = 0;
}

static int finish(struct dump *dump)
{
    emit_if_over(dump, 0);
    vec_free(&dump->text);
    return dump->result;
}

static void add(struct dump *dump, struct record record)
{
    record_encode(&dump->text, &record);
    emit_if_over(dump, MIB);
}

static void add_attrs(struct dump *dump, const char *path, json_t *attrs)
{
    const char *name;
    json_t *value;
    json_object_foreach (attrs, name, value)
        add(dump, (struct record){RECORD_ATTR, .path = path, .text = name, .value = value});
}

static void add_packing_if_over(struct dump *dump, enum record_kind kind, uint32_t dataset,
                                struct packing *packing, size_t size)
{
    if (packing->bytes.count <= size)
        return;
    record_encode_packed(&dump->text, kind, dataset, &packing->bytes);
    vec_free(&packing->bytes);
    *packing = (struct packing){0};
    emit_if_over(dump, MIB);
}

static void add_chunks(struct dump *dump, const struct dataset *dataset)
{
    struct packing packing = {0};
    const struct slot *slot;
    table_foreach (slot, chunk, &dataset->slots, 0, UINT64_MAX) {
        pack_slot(&packing, chunk, slot);
        add_packing_if_over(dump, RECORD_CHUNK, dataset->id, &packing, PACKED_PORTION);
    }
    add_packing_if_over(dump, RECORD_CHUNK, dataset->id, &packing, 0);
}

static void add_tiles(struct dump *dump, const struct dataset *dataset, uint64_t changed_from)
{
    struct packing packing = {0};
    struct ranges tidy = {0};
    const struct tile *tile;
    table_foreach (tile, number, &dataset->tiles, 0, UINT64_MAX) {
        if (tile->changed < changed_from)
            continue;
        pack_tile(&packing, number, tile);
        if ((tile->flags & TILE_TIDY) != 0)
            ranges_add(&tidy, (struct range){number, number + 1});
        add_packing_if_over(dump, RECORD_TILE, dataset->id, &packing, PACKED_PORTION);
    }
    add_packing_if_over(dump, RECORD_TILE, dataset->id, &packing, 0);
    if (tidy.count > 0)
        add(dump, (struct record){RECORD_SEAL, dataset->id, .seal = {tidy, tidy}});
    vec_free(&tidy);
}

static void add_dataset(struct dump *dump, const struct dataset *dataset)
{
    add(dump, (struct record){RECORD_DEFINE, dataset->id, .schema = dataset->schema});
    add_attrs(dump, dataset->schema->name, dataset->attrs);
    if (dataset->remnant_rows.count > 0)
        add(dump, (struct record){RECORD_REMNANTS, dataset->id, .ranges = dataset->remnant_rows,
                                  .shelved = dataset->shelved_remnant_rows});
    if (dataset->scope.count > 0)
        add(dump, (struct record){RECORD_SCOPE, dataset->id, .ranges = dataset->scope});
    add_chunks(dump, dataset);
    add_tiles(dump, dataset, 0);
    struct ranges protected = paged_ranges_copy(&dataset->once_complete);
    if (protected.count > 0)
        add(dump, (struct record){RECORD_PROTECT, dataset->id, .ranges = protected});
    vec_free(&protected);
}

static void add_answer(void *dump, struct serial serial, struct result result)
{
    add(dump, record_of_answer(serial, result));
}

int record_dump(const struct catalog *catalog, record_emit *emit, void *context, struct error *err)
{
    struct dump dump = {.emit = emit, .context = context, .err = err};
    const struct record settings[] = {
        {RECORD_TOTAL, .number = catalog->declared_total},
        {RECORD_FINGERPRINT, .text = catalog->fingerprint},
        {RECORD_EPOCH, .number = catalog->epoch},
        {RECORD_SHELVES, .number = catalog->shelves},
        {RECORD_NEXT_ID, .number = catalog->next_id},
        {RECORD_FOREIGN_END, .number = catalog->foreign_end},
        {RECORD_LAST_RELEASE, .number = catalog->last_release},
    };
    for (size_t i = 0; i < COUNT_OF(settings); i++)
        add(&dump, settings[i]);
    if (catalog->origin != NULL)
        add(&dump, (struct record){RECORD_ORIGIN, .value = catalog->origin});
    const char *path;
    json_t *attrs;
    json_object_foreach (catalog->groups, path, attrs) {
        if (*path != '\0')
            add(&dump, (struct record){RECORD_GROUP, .path = path});
        add_attrs(&dump, path, attrs);
    }
    vec_foreach (dataset, &catalog->datasets)
        add_dataset(&dump, *dataset);
    serials_visit(catalog->serials, add_answer, &dump);
    return finish(&dump);
}

int record_dump_tiles_since(const struct catalog *catalog, uint64_t commit, record_emit *emit,
                            void *context, struct error *err)
{
    struct dump dump = {.emit = emit, .context = context, .err = err};
    vec_foreach (dataset, &catalog->datasets)
        add_tiles(&dump, *dataset, commit + 1);
    return finish(&dump);
}
