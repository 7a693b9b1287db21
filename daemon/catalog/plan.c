/* From a client's definition to a schema: chooses tiles and filters, and compares definitions. */
#include "daemon/catalog/schema.h"

#include "base/text.h"
#include "daemon/catalog/remedy.h"

#include <inttypes.h>

/* libhdf5 reads a tile whole and then copies from it, unless the tile is plain and too large for
 * its chunk cache. Then it reads only what was asked for, and straight into the caller's array. So
 * a plain tile should be larger than that cache, or else small. */
#define READER_CACHE (8 * MIB)
#define LARGE_TILE (16 * MIB)
/* Readers crawl over much smaller tiles, so smaller chunks share tiles of this size. */
#define SMALL_TILE (64 * KIB)
/* The most that reading one small row may bring along. */
#define DRAG_LIMIT MIB
/* Each tile costs memory and time in every publish, so a huge dataset gets no small ones. */
#define MANY_TILES (UINT64_C(1) << 21)
/* The tiles of a ragged dataset are shared, and so are filled in the daemon's memory. */
#define RAGGED_TILE (4 * MIB)
/* These spread over the client's cores, and cost a reader little for one slice. */
#define COMPRESSED_TILE MIB
/* HDF5 keeps the fill value in a message of under 64 KiB. */
#define ELEMENT_LIMIT (60 * KIB)

/* The step of at most `most` that covers `size` with the least overhang, preferring large ones. */
static uint64_t even_step(uint64_t size, uint64_t most)
{
    uint64_t best = most;
    uint64_t least_waste = UINT64_MAX;
    for (uint64_t step = most; step > most / 16 && least_waste > size / 256; step--) {
        uint64_t waste = divide_up(size, step) * step - size;
        if (waste < least_waste) {
            least_waste = waste;
            best = step;
        }
    }
    return best;
}

/* Cuts axes from `first` on so that a tile is one run of a C-ordered array, of at most `target`
 * bytes. Returns its size. */
static uint64_t cut_axes(const struct schema *schema, unsigned first, uint64_t target,
                         uint64_t *tile)
{
    uint64_t size = schema->element_size;
    bool cut = false;
    for (unsigned axis = schema->rank; axis-- > first;) {
        uint64_t most = cut ? 1 : MAX(target / size, 1);
        cut = cut || schema->shape[axis] > most;
        tile[axis] = cut ? even_step(schema->shape[axis], most) : schema->shape[axis];
        size *= tile[axis];
    }
    return size;
}

static uint64_t largest_divisor(uint64_t number, uint64_t most)
{
    uint64_t divisor = MIN(number, most);
    while (number % divisor != 0)
        divisor--;
    return divisor;
}

/* A divisor of a chunk's rows that gives a small tile, or 0. Each tile takes whole blocks, so one
 * that wastes little of them is preferred. */
static uint64_t small_tile_rows(const struct schema *schema, uint64_t row_size)
{
    uint64_t least = schema->shape[0] / MANY_TILES;
    uint64_t most = MIN(MAX(DRAG_LIMIT / row_size, 2 * least), LARGE_TILE / row_size);
    uint64_t best = 0;
    for (uint64_t rows = largest_divisor(schema->chunk_rows, MAX(SMALL_TILE / row_size, 1));
         rows <= MIN(MAX(most, 1), schema->chunk_rows); rows++) {
        if (schema->chunk_rows % rows != 0)
            continue;
        uint64_t size = rows * row_size;
        bool is_tight = size >= SMALL_TILE / 2 && block_ceil(size) - size <= size / 32;
        if (is_tight || size >= SMALL_TILE)
            best = rows;
        if (is_tight && rows >= least)
            break;
    }
    return best;
}

/* The rows of a tile that holds `row_size` bytes of each, or 0 if chunks must share tiles. */
static uint64_t own_tile_rows(const struct schema *schema, uint64_t row_size, uint64_t target)
{
    if (schema->chunk_rows == 0)
        return 0;
    uint64_t rows = largest_divisor(schema->chunk_rows, MAX(target / row_size, 1));
    if (rows * row_size < SMALL_TILE)
        return 0;
    bool passes_cache =
        rows * row_size > READER_CACHE && (schema->grows || rows <= schema->shape[0]);
    if (rows == 1 || target == COMPRESSED_TILE || passes_cache)
        return rows;
    return small_tile_rows(schema, row_size);
}

static uint64_t shared_tile_rows(const struct schema *schema, uint64_t row_size)
{
    uint64_t rows = divide_up(SMALL_TILE, row_size);
    if (schema->chunk_rows > 0 && schema->chunk_rows < rows)
        rows = divide_up(rows, schema->chunk_rows) * schema->chunk_rows;
    return schema->grows ? rows : MIN(rows, MAX(schema->shape[0], 1));
}

static void choose_tile(struct schema *schema, bool compressed)
{
    uint64_t plain = schema->layout == LAYOUT_RAGGED ? RAGGED_TILE : LARGE_TILE;
    uint64_t target = compressed ? COMPRESSED_TILE : plain;
    uint64_t tile[RANK_LIMIT] = {0};
    bool whole = schema->layout == LAYOUT_WHOLE;
    uint64_t size = cut_axes(schema, whole ? 0 : 1, target, tile);
    bool cut = memcmp(tile + 1, schema->shape + 1, (schema->rank - 1) * sizeof *tile) != 0;
    if (!whole)
        tile[0] = own_tile_rows(schema, size, cut ? size : target);
    bool shared = !whole && tile[0] == 0;
    if (shared)
        tile[0] = shared_tile_rows(schema, size);
    json_object_set_new(schema->json, "tile", text_shape_json(tile, schema->rank));
    json_object_set_new(schema->json, "shared", json_boolean(shared));
}

/* The put of one chunk fills, in memory, every tile that it has rows in. So tiles that are taller
 * than a chunk must not be large, alone or side by side. */
static int check_tall_tile(const struct schema *schema, const uint64_t *tile, struct error *err)
{
    if (schema->layout == LAYOUT_WHOLE || tile[0] <= MAX(schema->chunk_rows, 1))
        return 0;
    double size = (double)tile[0] * (double)schema->element_size;
    double band = size;
    for (unsigned axis = 1; axis < schema->rank; axis++) {
        size *= (double)tile[axis];
        band *= (double)schema->shape[axis];
    }
    if (size <= LARGE_TILE && band <= SHARED_TILE_SIZE_LIMIT)
        return 0;
    return error_set(err, ERROR_LIMIT,
                     "chunks has more on axis 0 than one put writes, so its tiles may have at most "
                     "%s each and %s side by side. Give less on axis 0, or leave chunks out",
                     text_size(LARGE_TILE).text, text_size(SHARED_TILE_SIZE_LIMIT).text);
}

/* As h5py does, this refuses a tile that is larger than an axis which cannot grow. A resize can
 * make axis 0 grow. */
static int take_tile(struct schema *schema, json_t *wanted, struct error *err)
{
    uint64_t tile[RANK_LIMIT];
    unsigned rank = 0;
    uint64_t elements = 0;
    if (shape_parse(wanted, tile, &rank, &elements, err) != 0)
        return error_wrap(err, "chunks");
    if (rank != schema->rank || elements == 0)
        return error_set(err, ERROR_MISMATCH,
                         "chunks must give a size from 1 up for each of %u axes", schema->rank);
    for (unsigned axis = schema->layout == LAYOUT_WHOLE ? 0 : 1; axis < rank; axis++)
        if (tile[axis] > schema->shape[axis])
            return error_set(err, ERROR_MISMATCH,
                             "chunks has %" PRIu64 " on axis %u, where the shape has only %" PRIu64,
                             tile[axis], axis, schema->shape[axis]);
    json_object_set_new(schema->json, "tile", text_shape_json(tile, rank));
    return check_tall_tile(schema, tile, err);
}

static int choose_storage(struct schema *schema, json_t *tile, struct error *err)
{
    const json_t *compression = json_object_get(schema->json, "compression");
    const char *codec = json_is_string(compression) ? json_string_value(compression) : "";
    int filter = 0;
    if (strcmp(codec, "gzip") == 0)
        filter = FILTER_DEFLATE;
    else if (strcmp(codec, "zstd") == 0)
        filter = FILTER_ZSTD;
    if (filter == 0 && compression != NULL && !json_is_null(compression))
        return error_set(err, ERROR_UNSUPPORTED,
                         "compression must be \"gzip\" or \"zstd\", or be left out");
    if (schema->element_size > ELEMENT_LIMIT)
        return error_set(err, ERROR_LIMIT,
                         "elements of %s are over the limit of %s. Store the bytes in a ragged "
                         "dataset of uint8",
                         text_size(schema->element_size).text, text_size(ELEMENT_LIMIT).text);
    if (filter != 0)
        json_object_set_new(schema->json, "filters",
                            json_pack("[{si s[I]} {si s[i]}]", "id", FILTER_SHUFFLE, "params",
                                      (json_int_t)schema->element_size, "id", filter, "params", 1));
    if (tile != NULL && !json_is_null(tile))
        return take_tile(schema, tile, err);
    choose_tile(schema, filter != 0);
    return 0;
}

int schema_plan(const json_t *definition, struct schema **schema, struct error *err)
{
    static const char *const keys[] = {"name", "type",        "shape", "rows",
                                       "fill", "compression", "value", "long_double"};
    json_t *known = json_object();
    for (size_t i = 0; i < COUNT_OF(keys); i++)
        json_object_set(known, keys[i], json_object_get(definition, keys[i]));
    int result = schema_parse_outline(known, schema, err);
    json_decref(known);
    if (result != 0)
        return -1;
    if ((*schema)->value == NULL &&
        choose_storage(*schema, json_object_get(definition, "chunks"), err) != 0)
        return schema_abandon(schema, err);
    return schema_parse_storage(schema, err);
}

int schema_plan_spans(const struct schema *ragged, struct schema **schema, struct error *err)
{
    const int64_t absent = -1;
    json_t *description =
        json_pack("{ss+ ss s[ni] s[Ii] so sb}", "name", ragged->name, "_spans", "type", "<i8",
                  "shape", 2, "tile", (json_int_t)(SMALL_TILE / (2 * sizeof absent)), 2, "fill",
                  text_base64_json(&absent, sizeof absent), "spans", 1);
    int result = schema_parse(description, schema, err);
    json_decref(description);
    return result;
}

int schema_reshape(const struct schema *old, uint64_t length, struct schema **schema,
                   struct error *err)
{
    json_t *description = json_deep_copy(old->json);
    json_array_set_new(json_object_get(description, "shape"), 0,
                       length != UINT64_MAX ? number_json(length) : json_null());
    int result = schema_parse(description, schema, err);
    json_decref(description);
    return result;
}

/* One property of a schema as people would write it. The caller frees it. */
static char *property_text(const struct schema *schema, const char *key, bool brief)
{
    const json_t *value = json_object_get(schema->json, key);
    if (strcmp(key, "type") == 0 && brief)
        return type_name(schema->type);
    if (value == NULL || json_is_null(value))
        return memory_string("None");
    if (strcmp(key, "fill") != 0)
        return json_dumps(value, JSON_ENCODE_ANY);
    struct buffer text = {0};
    buffer_printf(&text, "bytes ");
    for (size_t i = 0; i < MIN(schema->fill.count, 32); i++)
        buffer_printf(&text, "%02x", (unsigned char)schema->fill.items[i]);
    return text.items;
}

static const struct property {
    const char *key;      /* in a description */
    const char *word;     /* for users */
    const char *optional; /* the key of a definition that may leave it open */
    enum remedy remedy;
} properties[] = {
    {"rows", "rows", NULL, REMEDY_KEEP_ROWS},
    {"type", "dtype", NULL, REMEDY_DECLARE_AS_IT_IS},
    {"shape", "shape", NULL, REMEDY_DECLARE_AS_IT_IS},
    {"fill", "fill", "fill", REMEDY_DECLARE_AS_IT_IS},
    {"compression", "compression", "compression", REMEDY_DECLARE_AS_IT_IS},
    {"tile", "chunks", "chunks", REMEDY_DECLARE_AS_IT_IS},
};

static int differs(const struct schema *have, const struct schema *wanted,
                   const struct property *property, struct error *err)
{
    bool brief = json_is_string(have->type) || json_is_string(wanted->type);
    char *is = property_text(have, property->key, brief);
    char *asked = property_text(wanted, property->key, brief);
    error_format(err, ERROR_MISMATCH, "dataset \"%s\" exists with %s %s, not %s", have->name,
                 property->word, is, asked);
    free(is);
    free(asked);
    return remedy_set(err, property->remedy);
}

int schema_check_same(const struct schema *have, const struct schema *wanted,
                      const json_t *definition, struct error *err)
{
    for (size_t i = 0; i < COUNT_OF(properties); i++) {
        const char *key = properties[i].key;
        const char *optional = properties[i].optional;
        const json_t *given = optional != NULL ? json_object_get(definition, optional) : NULL;
        if (optional != NULL && (given == NULL || json_is_null(given)))
            continue;
        /* Its first writer chose the fill, and missing rows must go on reading the same. */
        if (have->adopted && strcmp(key, "fill") == 0)
            continue;
        if (!json_equal(json_object_get(have->json, key), json_object_get(wanted->json, key)))
            return differs(have, wanted, &properties[i], err);
    }
    return 0;
}
