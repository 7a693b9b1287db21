#include "daemon/adopt/to_catalog.h"

#include "daemon/adopt/child.h"
#include "daemon/h5/marks.h"

#include <inttypes.h>

/* A dataset on its way into the catalog. */
struct entry {
    const struct tally *tally;
    struct schema *schema;
    const struct dataset *old; /* if its tiles mean what the new ones do, and otherwise NULL */
    uint32_t id;
};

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
static const struct tile *unmoved_tile(const struct entry *entry, uint64_t number)
{
    const struct tile *old = entry->old != NULL ? table_get(&entry->old->tiles, number) : NULL;
    const struct tile *now = table_get(member_tiles(entry->tally->member), number);
    bool same = old != NULL && now != NULL && old->address == now->address &&
                old->size == now->size && old->mask == now->mask;
    return same ? old : NULL;
}

/* A shared tile with gaps was published as a copy, so its address proves nothing. */
static bool was_copied(const struct adoption_input *input, const struct entry *entry,
                       uint64_t number)
{
    struct range rows = schema_tile_rows(entry->schema, number);
    rows.stop = MIN(rows.stop, catalog_length(entry->old, catalog_total(input->old)));
    return entry->tally->choice->marked && entry->schema->shared &&
           !paged_ranges_cover(&entry->old->live_rows, rows);
}

static struct slot make_slot(const struct adoption_input *input, const struct entry *entry,
                             uint64_t chunk, struct range rows)
{
    const struct slot *old = entry->old != NULL ? dataset_chunk(entry->old, chunk) : NULL;
    bool same = old != NULL && old->start == rows.start && old->rows == range_size(rows);
    struct range numbers = schema_tiles(entry->schema, rows);
    for (uint64_t number = numbers.start; same && number < numbers.stop; number++)
        same = unmoved_tile(entry, number) != NULL || was_copied(input, entry, number);
    return same ? *old : (struct slot){SLOT_UNCHECKED, 0, rows.start, range_size(rows), 0};
}

static void enter_slots(const struct adoption_input *input, const struct entry *entry,
                        struct catalog *catalog, struct dataset *dataset)
{
    const struct tally *tally = entry->tally;
    uint64_t size = entry->schema->chunk_rows;
    const struct range *place = tally->places.items;
    struct range only = {0, 1}; /* a whole array is one chunk */
    struct ranges chunks =
        member_has_chunks(tally->member) ? tally->chunks : (struct ranges){&only, 1, 1};
    vec_foreach (run, &chunks) {
        for (uint64_t chunk = run->start; chunk < run->stop; chunk++) {
            struct range rows = {chunk * size,
                                 MIN((chunk + 1) * size, tally->choice->object->shape[0])};
            catalog_set_slot(catalog, dataset, chunk,
                             make_slot(input, entry, chunk, place != NULL ? *place++ : rows));
            child_progress();
        }
    }
}

static void enter_tiles(const struct entry *entry, struct catalog *catalog, struct dataset *dataset)
{
    const struct tally *tally = entry->tally;
    const struct tile *found;
    table_foreach (found, number, member_tiles(tally->member), 0, UINT64_MAX) {
        const struct tile *old = unmoved_tile(entry, number);
        struct tile tile = old != NULL ? *old : *found;
        if (entry->schema->shared)
            tile.flags = TILE_SEALED;
        if (paged_ranges_touch(&dataset->kept_rows, schema_tile_rows(entry->schema, number)))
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

static void enter_member(const struct adoption_input *input, const struct entry *entry,
                         struct catalog *catalog)
{
    const struct tally *tally = entry->tally;
    struct dataset *dataset = catalog_add(catalog, entry->id, schema_retain(entry->schema));
    enter_attrs(dataset->attrs, tally->choice->object);
    if (!member_has_chunks(tally->member)) {
        /* One that `verify` dropped has no tiles. Of any other, `repair` named lost rows. */
        json_t *lost = json_object_get(tally->choice->object->attrs, MARK_MISSING);
        if (lost != NULL && tally->choice->marked &&
            table_next(member_tiles(tally->member), &(uint64_t){0}) == NULL)
            return;
        json_object_set(dataset->attrs, MARK_MISSING, lost);
        if (entry->schema->value != NULL)
            return;
    }
    catalog_add_remnants(catalog, dataset, &tally->remnants.shown, &(struct ranges){0});
    enter_slots(input, entry, catalog, dataset);
    enter_tiles(entry, catalog, dataset);
}

static int compare_ids(const void *a, const void *b)
{
    uint32_t x = ((const struct entry *)a)->id;
    uint32_t y = ((const struct entry *)b)->id;
    return (x > y) - (x < y);
}

/* A client that comes back knows datasets by id, so an id keeps its meaning or is not used. */
static void enter_members(const struct adoption_input *input, const struct tallies *tallies,
                          struct catalog *catalog)
{
    VEC(struct entry) entries = {0};
    vec_foreach (tally, tallies) {
        const struct dataset *old = tally->choice->old;
        struct schema *schema = member_schema(tally->member);
        if (old != NULL && same_tiling(old->schema, schema))
            vec_push(&entries, (struct entry){tally, schema, old, old->id});
        else
            vec_push(&entries, (struct entry){tally, schema, NULL, catalog->next_id++});
    }
    if (entries.count > 0)
        qsort(entries.items, entries.count, sizeof *entries.items, compare_ids);
    vec_foreach (entry, &entries)
        enter_member(input, entry, catalog);
    vec_free(&entries);
}

static int decide_total(const struct adoption_input *input, struct catalog *catalog,
                        struct error *err)
{
    uint64_t fixed = catalog_total(catalog);
    vec_foreach (dataset, &catalog->datasets) {
        const struct schema *schema = (*dataset)->schema;
        if (!dataset_has_chunks(*dataset))
            continue;
        uint64_t count =
            schema->grows ? paged_ranges_end(&(*dataset)->chunks) : schema_chunk_count(schema);
        if (schema->grows ? count > fixed : count != fixed)
            return error_set(err, ERROR_MISMATCH,
                             "/%s has %" PRIu64 " chunks where another dataset has %" PRIu64
                             ". Resize them with h5py so that they agree",
                             schema->name, count, fixed);
    }
    uint64_t declared = input->old != NULL ? input->old->declared_total : TOTAL_UNKNOWN;
    if (input->old == NULL && fixed == TOTAL_UNKNOWN)
        mark_parse_number(json_object_get(input->objects->items[0].attrs, MARK_TOTAL), &declared);
    if (input->was_store && declared != TOTAL_UNKNOWN)
        catalog->declared_total =
            fixed != TOTAL_UNKNOWN ? fixed : MAX(declared, catalog_chunk_end(catalog));
    return 0;
}

static void remember_serial(void *serials, struct serial serial, struct result result)
{
    serials_add(serials, serial, result);
}

static void recall_run(const struct adoption_input *input, struct catalog *catalog)
{
    const struct catalog *old = input->old;
    if (old != NULL) {
        catalog->next_id = old->next_id;
        catalog->fingerprint = old->fingerprint != NULL ? memory_string(old->fingerprint) : NULL;
        serials_visit(old->serials, remember_serial, catalog->serials);
        return;
    }
    char *text = mark_parse_text(json_object_get(input->objects->items[0].attrs, MARK_FINGERPRINT));
    json_t *valid = json_string(text);
    catalog->fingerprint = valid != NULL ? memory_string(text) : NULL;
    json_decref(valid);
    free(text);
}

int tallies_to_catalog(const struct adoption_input *input, const struct tallies *tallies,
                       struct catalog *catalog, struct error *err)
{
    recall_run(input, catalog);
    vec_foreach (object, input->objects) {
        if (object->kind == H5_GROUP) {
            catalog_add_group(catalog, object->path);
            enter_attrs(catalog_attrs(catalog, object->path), object);
        }
    }
    enter_members(input, tallies, catalog);
    return decide_total(input, catalog, err);
}
