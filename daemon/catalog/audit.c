/* Asserts that all which a catalog keeps twice, for speed, agrees. */
#include "daemon/catalog/record.h"

#include <assert.h>

static void assert_same(struct ranges *derived, const struct paged_ranges *set)
{
    struct ranges kept = paged_ranges_copy(set);
    assert(derived->count == kept.count);
    assert(kept.count == 0 ||
           memcmp(derived->items, kept.items, kept.count * sizeof *kept.items) == 0);
    vec_free(&kept);
    vec_free(derived);
}

static void audit_slots(const struct catalog *catalog, const struct dataset *dataset)
{
    struct ranges chunks = {0};
    struct ranges kept_rows = ranges_copy(&dataset->remnant_rows);
    struct ranges live_rows =
        ranges_without(&dataset->remnant_rows, &dataset->shelved_remnant_rows);
    const struct slot *slot;
    table_foreach (slot, chunk, &dataset->slots, 0, UINT64_MAX) {
        assert(slot->shelf <= catalog->shelves);
        assert(!ranges_touch(&kept_rows, slot_rows(slot)) && "two chunks share a row");
        ranges_add(&kept_rows, slot_rows(slot));
        if (slot->shelf == 0) {
            ranges_add(&live_rows, slot_rows(slot));
            ranges_add(&chunks, (struct range){chunk, chunk + 1});
        }
    }
    assert_same(&chunks, &dataset->chunks);
    assert_same(&kept_rows, &dataset->kept_rows);
    assert_same(&live_rows, &dataset->live_rows);
}

static void audit_tiles(const struct dataset *dataset, struct ranges *occupied)
{
    uint64_t size = 0;
    const struct tile *tile;
    table_foreach (tile, number, &dataset->tiles, 0, UINT64_MAX) {
        struct range bytes = tile_extent(tile);
        assert(!ranges_touch(occupied, bytes) && "I1: two tiles share a byte");
        assert(paged_ranges_touch(&dataset->kept_rows, schema_tile_rows(dataset->schema, number)));
        ranges_add(occupied, bytes);
        size += tile->size;
    }
    assert(size == dataset->stored_bytes);
}

static void assert_same_counts(struct coverage *derived, const struct coverage *kept)
{
    assert(derived->layers.count == kept->layers.count);
    for (size_t count = 1; count <= kept->layers.count; count++) {
        struct ranges held = paged_ranges_copy(coverage_held_by(derived, count));
        assert_same(&held, coverage_held_by(kept, count));
    }
    coverage_free(derived);
}

static void audit_run(const struct catalog *catalog)
{
    struct run run = {0};
    size_t with_remnants = 0;
    vec_foreach (at, &catalog->datasets) {
        const struct dataset *dataset = *at;
        with_remnants += dataset->remnant_rows.count > 0;
        if (!dataset_has_chunks(dataset))
            continue;
        run.datasets++;
        if (run.first_fixed == NULL && !dataset->schema->grows)
            run.first_fixed = dataset;
        paged_ranges_foreach (chunks, &dataset->chunks)
            coverage_add(&run.committed, chunks);
        paged_ranges_foreach (chunks, &dataset->once_complete)
            coverage_add(&run.protected, chunks);
    }
    assert(run.datasets == catalog->run.datasets && run.first_fixed == catalog->run.first_fixed);
    assert_same_counts(&run.committed, &catalog->run.committed);
    assert_same_counts(&run.protected, &catalog->run.protected);
    assert(with_remnants == catalog->run.with_remnants.count);
    vec_foreach (dataset, &catalog->run.with_remnants)
        assert((*dataset)->remnant_rows.count > 0);
}

static void audit_members(const struct catalog *catalog)
{
    struct datasets datasets = {0};
    json_t *groups = json_array();
    catalog_list(catalog, "", &datasets, groups);
    assert(datasets.count == catalog->datasets.count);
    assert(1 + json_array_size(groups) == json_object_size(catalog->groups));
    assert(json_object_size(catalog->members) == json_object_size(catalog->groups));
    json_decref(groups);
    vec_free(&datasets);
}

void catalog_audit(const struct catalog *catalog)
{
    assert(catalog->releasing.count == 0);
    audit_run(catalog);
    audit_members(catalog);
    struct ranges occupied = {0};
    vec_foreach (dataset, &catalog->datasets) {
        assert((*dataset)->id < catalog->next_id);
        assert(ranges_end(&(*dataset)->scope) <= catalog->shelves + 1);
        assert(catalog_dataset(catalog, (*dataset)->id) == *dataset);
        assert(catalog_find(catalog, (*dataset)->schema->name) == *dataset);
        audit_slots(catalog, *dataset);
        audit_tiles(*dataset, &occupied);
    }
    assert(record_check(catalog, &(struct error){0}) == 0 && "I3: a chunk lacks a tile");
    vec_free(&occupied);
}
