/* Enters what was decided in a catalog, with all that an older one still knows. */
#include "daemon/adopt/adoption.h"

#include "daemon/adopt/child.h"
#include "daemon/h5/marks.h"

#include <inttypes.h>

static bool same_tiling(const struct schema *a, const struct schema *b)
{
    static const char *const keys[] = {"type", "tile", "filters", "rows", "shared", "value"};
    for (size_t i = 0; i < COUNT_OF(keys); i++) {
        const json_t *in_a = json_object_get(a->json, keys[i]);
        const json_t *in_b = json_object_get(b->json, keys[i]);
        if (in_a != in_b && !json_equal(in_a, in_b))
            return false;
    }
    return memcmp(a->shape + 1, b->shape + 1, sizeof a->shape - sizeof *a->shape) == 0;
}

/* The old tile of that number, if the file still has it in its place. */
static const struct tile *unmoved_tile(const struct member *member, uint64_t number)
{
    const struct tile *old = member->unchanged ? table_get(&member->old->tiles, number) : NULL;
    const struct tile *now = table_get(&member->tiles, number);
    bool same = old != NULL && now != NULL && old->address == now->address &&
                old->size == now->size && old->mask == now->mask;
    return same ? old : NULL;
}

/* A shared tile with gaps was published as a copy, so its address proves nothing. */
static bool was_copied(const struct adoption *adoption, const struct member *member,
                       uint64_t number)
{
    struct range rows = schema_tile_rows(member->schema, number);
    rows.stop = MIN(rows.stop, catalog_length(member->old, catalog_total(adoption->old)));
    return member->marked && member->schema->shared && !ranges_cover(&member->old->live_rows, rows);
}

static struct slot make_slot(const struct adoption *adoption, const struct member *member,
                             uint64_t chunk, struct range rows)
{
    const struct slot *old = member->unchanged ? dataset_chunk(member->old, chunk) : NULL;
    bool same = old != NULL && old->start == rows.start && old->rows == range_size(rows);
    struct range numbers = schema_tiles(member->schema, rows);
    for (uint64_t number = numbers.start; same && number < numbers.stop; number++)
        same = unmoved_tile(member, number) != NULL || was_copied(adoption, member, number);
    return same ? *old : (struct slot){SLOT_UNCHECKED, 0, rows.start, range_size(rows), 0};
}

static void enter_slots(const struct adoption *adoption, struct member *member,
                        struct catalog *catalog, struct dataset *dataset)
{
    uint64_t size = member->schema->chunk_rows;
    const struct range *place = member->places.items;
    vec_foreach (run, &member->chunks) {
        for (uint64_t chunk = run->start; chunk < run->stop; chunk++) {
            struct range rows = {chunk * size, MIN((chunk + 1) * size, member->object->shape[0])};
            catalog_set_slot(catalog, dataset, chunk,
                             make_slot(adoption, member, chunk, place != NULL ? *place++ : rows));
            child_progress();
        }
    }
}

static void enter_tiles(const struct member *member, struct catalog *catalog,
                        struct dataset *dataset)
{
    const struct tile *found;
    table_foreach (found, number, &member->tiles, 0, UINT64_MAX) {
        const struct tile *old = unmoved_tile(member, number);
        struct tile tile = old != NULL ? *old : *found;
        if (member->schema->shared)
            tile.flags = TILE_SEALED;
        if (ranges_touch(&dataset->kept_rows, schema_tile_rows(member->schema, number)))
            catalog_set_tile(catalog, dataset, number, tile);
    }
}

static void enter_attrs(json_t *attrs, const struct h5_object *object)
{
    const char *name;
    json_t *value;
    json_object_foreach (object->attrs, name, value) {
        value_note_long_double(value, json_object_get(value, "type"));
        if (!mark_is_ours(name))
            json_object_set(attrs, name, value);
    }
}

static void enter_member(const struct adoption *adoption, struct member *member, uint32_t id,
                         struct catalog *catalog)
{
    struct dataset *dataset = catalog_add(catalog, id, schema_retain(member->schema));
    enter_attrs(dataset->attrs, member->object);
    if (!member_has_chunks(member)) {
        /* One that `verify` dropped has no tiles. Of any other, `repair` named lost rows. */
        json_t *lost = json_object_get(member->object->attrs, MARK_MISSING);
        if (lost != NULL && member->marked && table_next(&member->tiles, &(uint64_t){0}) == NULL)
            return;
        json_object_set(dataset->attrs, MARK_MISSING, lost);
        if (member->schema->value != NULL)
            return;
        ranges_add(&member->chunks, (struct range){0, 1});
    }
    catalog_add_remnants(dataset, &member->remnants, &(struct ranges){0});
    enter_slots(adoption, member, catalog, dataset);
    enter_tiles(member, catalog, dataset);
}

struct entry {
    uint32_t id;
    struct member *member;
};

static int compare_ids(const void *a, const void *b)
{
    uint32_t x = ((const struct entry *)a)->id;
    uint32_t y = ((const struct entry *)b)->id;
    return (x > y) - (x < y);
}

/* A client that comes back knows datasets by id, so an id keeps its meaning or is not used. */
static void enter_members(struct adoption *adoption, struct catalog *catalog)
{
    VEC(struct entry) entries = {0};
    vec_foreach (member, &adoption->members) {
        member->unchanged = member->old != NULL && same_tiling(member->old->schema, member->schema);
        vec_push(&entries,
                 (struct entry){member->unchanged ? member->old->id : catalog->next_id++, member});
    }
    if (entries.count > 0)
        qsort(entries.items, entries.count, sizeof *entries.items, compare_ids);
    vec_foreach (entry, &entries)
        enter_member(adoption, entry->member, entry->id, catalog);
    vec_free(&entries);
}

static int settle_total(const struct adoption *adoption, struct catalog *catalog, struct error *err)
{
    uint64_t fixed = catalog_total(catalog);
    vec_foreach (dataset, &catalog->datasets) {
        const struct schema *schema = (*dataset)->schema;
        if (!dataset_has_chunks(*dataset))
            continue;
        uint64_t count =
            schema->grows ? ranges_end(&(*dataset)->chunks) : schema_chunk_count(schema);
        if (schema->grows ? count > fixed : count != fixed)
            return error_set(err, ERROR_MISMATCH,
                             "/%s has %" PRIu64 " chunks where another dataset has %" PRIu64
                             ". Resize them with h5py so that they agree",
                             schema->name, count, fixed);
    }
    uint64_t declared = adoption->old != NULL ? adoption->old->declared_total : TOTAL_UNKNOWN;
    if (adoption->old == NULL && fixed == TOTAL_UNKNOWN)
        mark_parse_number(json_object_get(adoption->objects.items[0].attrs, MARK_TOTAL), &declared);
    if (adoption->was_store && declared != TOTAL_UNKNOWN)
        catalog->declared_total =
            fixed != TOTAL_UNKNOWN ? fixed : MAX(declared, catalog_chunk_end(catalog));
    return 0;
}

static void remember_serial(void *serials, struct serial serial, struct result result)
{
    serials_add(serials, serial, result);
}

static void recall_run(const struct adoption *adoption, struct catalog *catalog)
{
    const struct catalog *old = adoption->old;
    if (old != NULL) {
        catalog->next_id = old->next_id;
        catalog->fingerprint = old->fingerprint != NULL ? memory_string(old->fingerprint) : NULL;
        serials_visit(old->serials, remember_serial, catalog->serials);
        return;
    }
    char *text =
        mark_parse_text(json_object_get(adoption->objects.items[0].attrs, MARK_FINGERPRINT));
    json_t *valid = json_string(text);
    catalog->fingerprint = valid != NULL ? memory_string(text) : NULL;
    json_decref(valid);
    free(text);
}

int adopt_fill_catalog(struct adoption *adoption, struct catalog *catalog, struct error *err)
{
    recall_run(adoption, catalog);
    vec_foreach (object, &adoption->objects) {
        if (object->kind == H5_GROUP) {
            catalog_add_group(catalog, object->path);
            enter_attrs(catalog_attrs(catalog, object->path), object);
        }
    }
    enter_members(adoption, catalog);
    return settle_total(adoption, catalog, err);
}
