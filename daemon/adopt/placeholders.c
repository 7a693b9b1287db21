/* What users write in rows that are not finished: how --done knows them, and how they go on reading
 * the same once an option has hidden those rows. */
#include "daemon/adopt/adoption.h"

#include "base/text.h"
#include "daemon/h5/codec.h"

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

static struct member *find_done(struct adoption *adoption, struct error *err)
{
    char *path = NULL;
    if (schema_normal_path(adoption->options.done, &path, err) != 0)
        return NULL;
    struct member *done = member_find(adoption, path);
    const char *problem = NULL;
    double number = 0;
    if (done == NULL)
        problem = "is not a dataset of the file";
    else if (!member_has_chunks(done) || done->spans != NULL)
        problem = "does not share the first axis of the largest dataset";
    else if (done->schema->columns > 1 || done->schema->row_size > done->schema->element_size ||
             !as_number(done->schema, done->schema->fill.items, &number) ||
             (adoption->was_store && done->schema->chunk_rows > 1))
        problem = "does not hold one flag or number for each row";
    if (problem != NULL)
        error_format(err, ERROR_REFUSED,
                     "--done: /%s %s. Name another, or count the finished rows with --upto", path,
                     problem);
    free(path);
    return problem == NULL ? done : NULL;
}

int adopt_finished_rows(struct adoption *adoption, struct ranges *rows, struct error *err)
{
    struct member *done = find_done(adoption, err);
    if (done == NULL)
        return -1;
    const struct schema *schema = done->schema;
    char kind = json_string_value(schema->type)[1];
    double fill = 0;
    as_number(schema, schema->fill.items, &fill);
    bool has_placeholder = fill != 0 && kind != 'b';
    double opening[3] = {0};
    struct ranges zeros = {0};
    int result = 0;
    vec_foreach (run, &done->stored_rows) {
        for (uint64_t row = run->start; result == 0 && row < run->stop; row++) {
            const char *element = NULL;
            double number = 0;
            result = member_read(adoption, done, (struct place){row, 0, {0, schema->element_size}},
                                 &element, err);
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
    adopt_notice(adoption, "/%s calls %" PRIu64 " rows finished; the others hold %s.", schema->name,
                 ranges_size(rows),
                 has_placeholder ? "a placeholder"
                 : kind == 'b'   ? "False"
                                 : "zero");
    vec_free(&zeros);
    return result;
}

static bool reads_as(struct adoption *adoption, struct member *member, uint64_t chunk,
                     const char *element)
{
    return member_row_holds(adoption, member, chunk * member->schema->chunk_rows, element);
}

static uint64_t nth(const struct ranges *set, uint64_t position)
{
    const struct range *run = set->items;
    for (; position >= range_size(*run); run++)
        position -= range_size(*run);
    return run->start + position;
}

static uint64_t count_votes(struct adoption *adoption, struct member *member,
                            const struct ranges *chunks, const char *element)
{
    uint64_t count = ranges_size(chunks);
    uint64_t samples = MIN(count, SAMPLES);
    uint64_t votes = 0;
    for (uint64_t i = 0; i < samples; i++)
        votes +=
            reads_as(adoption, member, nth(chunks, count - 1 - i * (count / samples)), element);
    return 2 * votes >= samples ? votes : 0;
}

/* A missing chunk may also hold real data, of a write that stopped half-way. A placeholder is what
 * most of them hold, and is either -1 or NaN, or repeats where the finished chunks differ. Returns
 * NULL, or one that is not the fill value, which the caller frees. */
static char *find_placeholder(struct adoption *adoption, struct member *member,
                              const struct ranges *missing)
{
    const struct schema *schema = member->schema;
    struct place last = {
        (ranges_end(missing) - 1) * schema->chunk_rows, 0, {0, schema->element_size}};
    struct error ignored = {0};
    const char *first = NULL;
    bool differs = missing->count > 0 &&
                   member_read(adoption, member, last, &first, &ignored) == 0 &&
                   memcmp(first, schema->fill.items, schema->element_size) != 0;
    error_clear(&ignored);
    if (!differs)
        return NULL;
    char *element = memory_copy(first, schema->element_size);
    uint64_t votes = count_votes(adoption, member, missing, element);
    if ((votes > 0 && is_sentinel(schema, element)) ||
        (votes > 1 && member->chunks.count > 0 &&
         !reads_as(adoption, member, ranges_end(&member->chunks) - 1, element)))
        return element;
    free(element);
    return NULL;
}

bool member_looks_unwritten(struct adoption *adoption, struct member *member,
                            const struct ranges *chunks)
{
    if (count_votes(adoption, member, chunks, member->schema->fill.items) > 0)
        return true;
    char *placeholder = find_placeholder(adoption, member, chunks);
    bool found = placeholder != NULL;
    free(placeholder);
    return found;
}

static int set_fill(struct adoption *adoption, struct member *member, const char *element,
                    struct error *err)
{
    double number = 0;
    if (as_number(member->schema, element, &number))
        adopt_notice(adoption, "/%s: missing rows go on reading as %.17g, now its fill value.",
                     member->schema->name, number);
    else
        adopt_notice(adoption, "/%s: what most missing rows hold is now its fill value.",
                     member->schema->name);
    json_t *description = json_deep_copy(member->schema->json);
    json_object_del(json_object_get(description, "hdf5"), "fill");
    json_object_del(json_object_get(description, "hdf5"), "fill_time");
    char *fill = text_base64(element, member->schema->element_size);
    json_object_set_new(description, "fill", json_string(fill));
    schema_release(member->schema);
    member->schema = NULL;
    int result = schema_parse(description, &member->schema, err);
    json_decref(description);
    free(fill);
    return result;
}

static int keep_placeholder(struct adoption *adoption, struct member *member, struct error *err)
{
    const struct schema *schema = member->schema;
    uint64_t count = divide_up(member->object->shape[0], schema->chunk_rows);
    struct ranges missing = ranges_gaps(&member->chunks, (struct range){0, count});
    char *element = find_placeholder(adoption, member, &missing);
    int result = element != NULL ? set_fill(adoption, member, element, err) : 0;
    free(element);
    vec_free(&missing);
    return result;
}

/* HDF5 knows only which tiles were stored, and a tile may hold rows that were never written. */
static void doubt_last_chunk(struct adoption *adoption)
{
    struct ranges common = adopt_common_chunks(adoption);
    uint64_t end = ranges_end(&common);
    vec_free(&common);
    bool blank = true;
    const char *witness = NULL;
    vec_foreach (member, &adoption->members) {
        const struct schema *schema = member->schema;
        if (!member_has_chunks(member) || end == 0)
            continue;
        blank = blank && reads_as(adoption, member, end - 1, schema->fill.items);
        static const char minus_one[] = "\377\377\377\377\377\377\377\377";
        if (schema->rank == 1 && is_sentinel(schema, minus_one) &&
            reads_as(adoption, member, end - 1, minus_one))
            witness = schema->name;
    }
    if (end > 0 && (blank || witness != NULL))
        adopt_notice(adoption,
                     "Chunk %" PRIu64
                     " counts, since it is stored, but looks unwritten%s%s. If the "
                     "run stopped before it, drop the rest with: h5writerctl resume --from N",
                     end - 1, witness != NULL ? " in /" : "", witness != NULL ? witness : "");
}

int adopt_keep_placeholders(struct adoption *adoption, struct error *err)
{
    if (adoption->was_store)
        return 0;
    vec_foreach (member, &adoption->members) {
        if (member->hidden.count > 0 && codec_can_decode(member->schema) &&
            keep_placeholder(adoption, member, err) != 0)
            return -1;
    }
    if (!adoption_excludes(adoption))
        doubt_last_chunk(adoption);
    return 0;
}
