#include "daemon/adopt/placeholders.h"

#include "base/text.h"

#include <inttypes.h>
#include <math.h>

#define SAMPLES 9

/* False unless the type is a boolean, an integer, float32 or float64. */
static bool as_number(const struct schema *schema, const char *element, double *number)
{
    const char *type = json_string_value(schema->type);
    size_t size = schema->element_size;
    if (type == NULL || strchr("<>|", type[0]) == NULL || strchr("biuf", type[1]) == NULL ||
        size > 8 || (type[1] == 'f' && size < 4))
        return false;
    union {
        uint64_t bits;
        double real;
    } wide = {0};
    for (size_t i = 0; i < size; i++)
        wide.bits = wide.bits << 8 | (uint8_t)element[type[0] == '>' ? i : size - 1 - i];
    union {
        uint32_t bits;
        float real;
    } narrow = {(uint32_t)wide.bits};
    size_t unused = 64 - 8 * size;
    if (type[1] == 'f')
        *number = size == 4 ? narrow.real : wide.real;
    else if (type[1] == 'i')
        *number = (double)((int64_t)(wide.bits << unused) >> unused);
    else
        *number = (double)wide.bits;
    return true;
}

static bool is_sentinel(const struct schema *schema, const char *element)
{
    double number = 0;
    return as_number(schema, element, &number) && (isnan(number) || number == -1);
}

bool placeholders_can_tell(const struct schema *schema)
{
    return schema->columns <= 1 && schema->row_size <= schema->element_size &&
           as_number(schema, schema->fill.items, &(double){0});
}

int placeholders_finished_rows(const struct adoption_input *input, struct member *done,
                               const struct ranges *stored, struct ranges *rows, struct error *err)
{
    const struct schema *schema = member_schema(done);
    char kind = json_string_value(schema->type)[1];
    double fill = 0;
    as_number(schema, schema->fill.items, &fill);
    bool has_placeholder = fill != 0 && kind != 'b';
    double opening[3] = {0};
    struct ranges zeros = {0};
    int result = 0;
    vec_foreach (run, stored) {
        for (uint64_t row = run->start; result == 0 && row < run->stop; row++) {
            const char *element = NULL;
            double number = 0;
            result =
                member_read(done, (struct place){row, 0, {0, schema->element_size}}, &element, err);
            as_number(schema, element, &number);
            if (row < COUNT_OF(opening))
                opening[row] = number;
            if (is_sentinel(schema, element) || (kind == 'i' && number < 0) ||
                (kind != 'b' && fill != 0 && number == fill))
                has_placeholder = true;
            else
                ranges_add(number == 0 ? &zeros : rows, (struct range){row, row + 1});
        }
    }
    /* Zero means unfinished where nothing else does, except as the start of a rising index. */
    if (has_placeholder)
        ranges_add_all(rows, &zeros);
    else if (ranges_contain(&zeros, 0) && 0 < opening[1] && opening[1] < opening[2])
        ranges_add(rows, (struct range){0, 1});
    const char *unfinished = kind == 'b' ? "False" : "zero";
    if (has_placeholder)
        unfinished = "a placeholder";
    text_list_add(input->notices, "/%s calls %" PRIu64 " rows finished; the others hold %s.",
                  schema->name, ranges_size(rows), unfinished);
    vec_free(&zeros);
    return result;
}

static uint64_t nth(const struct ranges *set, uint64_t position)
{
    const struct range *run = set->items;
    for (; position >= range_size(*run); run++)
        position -= range_size(*run);
    return run->start + position;
}

static uint64_t count_votes(struct member *member, const struct ranges *chunks, const char *element)
{
    uint64_t count = ranges_size(chunks);
    uint64_t samples = MIN(count, SAMPLES);
    uint64_t votes = 0;
    for (uint64_t i = 0; i < samples; i++)
        votes +=
            member_chunk_holds(member, nth(chunks, count - 1 - i * (count / samples)), element);
    return 2 * votes >= samples ? votes : 0;
}

/* A missing chunk may also hold real data, of a write that stopped half-way. A placeholder is what
 * most of them hold, and is either -1 or NaN, or repeats where the finished chunks differ. Returns
 * NULL, or one that is not the fill value, which the caller frees. */
static char *find_placeholder(struct member *member, const struct ranges *counted,
                              const struct ranges *missing)
{
    const struct schema *schema = member_schema(member);
    struct place last = {
        (ranges_end(missing) - 1) * schema->chunk_rows, 0, {0, schema->element_size}};
    struct error ignored = {0};
    const char *first = NULL;
    bool differs = missing->count > 0 && member_read(member, last, &first, &ignored) == 0 &&
                   memcmp(first, schema->fill.items, schema->element_size) != 0;
    error_clear(&ignored);
    if (!differs)
        return NULL;
    char *element = memory_copy(first, schema->element_size);
    uint64_t votes = count_votes(member, missing, element);
    if ((votes > 0 && is_sentinel(schema, element)) ||
        (votes > 1 && counted->count > 0 &&
         !member_chunk_holds(member, ranges_end(counted) - 1, element)))
        return element;
    free(element);
    return NULL;
}

bool placeholders_look_unwritten(struct member *member, const struct ranges *counted,
                                 const struct ranges *others)
{
    if (count_votes(member, others, member_schema(member)->fill.items) > 0)
        return true;
    char *placeholder = find_placeholder(member, counted, others);
    bool found = placeholder != NULL;
    free(placeholder);
    return found;
}

static int set_fill(const struct adoption_input *input, struct member *member, const char *element,
                    struct error *err)
{
    double number = 0;
    if (as_number(member_schema(member), element, &number))
        text_list_add(input->notices,
                      "/%s: missing rows go on reading as %.17g, now its fill value.",
                      member_schema(member)->name, number);
    else
        text_list_add(input->notices, "/%s: what most missing rows hold is now its fill value.",
                      member_schema(member)->name);
    json_t *description = json_deep_copy(member_schema(member)->json);
    json_object_del(json_object_get(description, "hdf5"), "fill");
    json_object_del(json_object_get(description, "hdf5"), "fill_time");
    json_object_set_new(description, "fill",
                        text_base64_json(element, member_schema(member)->element_size));
    int result = member_describe(member, description, err);
    json_decref(description);
    return result;
}

int placeholders_keep(const struct adoption_input *input, struct member *member,
                      const struct ranges *counted, struct error *err)
{
    const struct schema *schema = member_schema(member);
    uint64_t count = divide_up(member_object(member)->shape[0], schema->chunk_rows);
    struct ranges missing = ranges_gaps(counted, (struct range){0, count});
    char *element = find_placeholder(member, counted, &missing);
    int result = element != NULL ? set_fill(input, member, element, err) : 0;
    free(element);
    vec_free(&missing);
    return result;
}

bool placeholders_has_sentinel(struct member *member, uint64_t chunk)
{
    static const char all_set[] = "\377\377\377\377\377\377\377\377";
    const struct schema *schema = member_schema(member);
    return schema->rank == 1 && is_sentinel(schema, all_set) &&
           member_chunk_holds(member, chunk, all_set);
}
