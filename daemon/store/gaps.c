#include "daemon/store/gaps.h"

static bool is_fill(const struct schema *schema, const char *bytes, size_t size)
{
    size_t element = schema->fill.count;
    return memcmp(bytes, schema->fill.items, element) == 0 &&
           memcmp(bytes, bytes + element, size - element) == 0;
}

struct range tile_place_of_rows(const struct schema *schema, uint64_t number, struct range rows,
                                uint64_t address)
{
    struct range band = schema_tile_rows(schema, number);
    rows = range_overlap(rows, band);
    return (struct range){address + (rows.start - band.start) * schema->row_size,
                          address + (rows.stop - band.start) * schema->row_size};
}

bool gaps_fill(const struct schema *schema, const struct paged_ranges *rows, uint64_t number,
               char *plain)
{
    struct ranges gaps = paged_ranges_gaps(rows, schema_tile_rows(schema, number));
    bool changed = false;
    vec_foreach (gap, &gaps) {
        struct range place = tile_place_of_rows(schema, number, *gap, 0);
        if (!is_fill(schema, plain + place.start, range_size(place))) {
            schema_fill(schema, plain + place.start, range_size(place));
            changed = true;
        }
    }
    vec_free(&gaps);
    return changed;
}
