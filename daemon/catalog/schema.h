/* What a dataset is: its name, type, shape, chunks and tiles. A schema never changes once it is
 * made, so any thread may read one. */
#ifndef CATALOG_SCHEMA_H
#define CATALOG_SCHEMA_H

#include "base/ranges.h"
#include "daemon/catalog/value.h"

#include <stdatomic.h>

/* HDF5's index over an unlimited axis holds this many tiles, and a tile is under 4 GiB. */
#define TILE_COUNT_LIMIT (UINT64_C(1) << 32)
#define TILE_SIZE_LIMIT (UINT64_C(1) << 31)
/* The daemon holds a shared tile in memory while it fills it. */
#define SHARED_TILE_SIZE_LIMIT (256 * MIB)
#define FILTER_LIMIT 16

/* The numbers by which HDF5 knows the filters that we can undo. */
enum {
    FILTER_DEFLATE = 1,
    FILTER_SHUFFLE = 2,
    FILTER_FLETCHER = 3,
    FILTER_LZF = 32000,
    FILTER_ZSTD = 32015,
};

enum layout {
    LAYOUT_ROW,    /* chunk i is row i */
    LAYOUT_ROWS,   /* chunk i is `chunk_rows` rows; the last may be shorter */
    LAYOUT_RAGGED, /* chunks of any length, in commit order */
    LAYOUT_WHOLE,  /* stored as chunk 0, but no part of the run */
};

struct schema {
    atomic_uint references;
    /* The description of docs/protocol.md without `id`, `dtype` and `length`. The keys "adopted"
     * and "hdf5", which h5/creation.h explains, may be there too. The members below are read from
     * it. */
    json_t *json;
    const char *name;
    const json_t *type;
    const json_t *filters;
    const json_t *value; /* set for a whole array in the header, which has no tiles */
    enum layout layout;
    bool grows;   /* shape[0] is then 0 */
    bool shared;  /* chunks share tiles, as they must unless tile[0] divides chunk_rows */
    bool spans;   /* the NAME_spans of a ragged dataset */
    bool adopted; /* it came from a foreign file */
    unsigned rank;
    uint64_t shape[RANK_LIMIT];
    uint64_t tile[RANK_LIMIT];
    uint64_t element_size;
    uint64_t chunk_rows; /* 0 if ragged */
    uint64_t columns;    /* tiles across axes 1 and up; tile number = band * columns + column */
    uint64_t row_size;   /* bytes of one row within one tile */
    uint64_t tile_size;  /* plain bytes of a tile */
    struct buffer fill;  /* one element */
};

/* Makes a schema of a description, which it copies. "tile" must be there; "fill", "filters" and
 * "shared" have defaults. */
int schema_parse(const json_t *description, struct schema **schema, struct error *err);
/* The two halves of schema_parse, between which a planner adds the tile and filters to `json`. The
 * second, like schema_abandon, releases the schema and names it in the error when it fails. */
int schema_parse_outline(const json_t *description, struct schema **schema, struct error *err);
int schema_parse_storage(struct schema **schema, struct error *err);
int schema_abandon(struct schema **schema, struct error *err);

/* Makes a schema of a client's definition, choosing its tiles and filters. */
int schema_plan(const json_t *definition, struct schema **schema, struct error *err);
/* The schema of NAME_spans for a ragged dataset. */
int schema_plan_spans(const struct schema *ragged, struct schema **schema, struct error *err);

/* The same dataset with another size of axis 0, or with UINT64_MAX one that grows. */
int schema_reshape(const struct schema *old, uint64_t length, struct schema **schema,
                   struct error *err);
/* Fails, naming the difference, unless `wanted`, planned from `definition`, is what `have` is.
 * Fill, compression and the tile count only if the definition gives them. */
int schema_check_same(const struct schema *have, const struct schema *wanted,
                      const json_t *definition, struct error *err);

struct schema *schema_retain(struct schema *schema);
void schema_release(struct schema *schema);

/* A path as the catalog keeps it, with no leading, trailing or doubled slash. The root is "". */
int schema_normal_path(const char *path, char **normal, struct error *err);

/* How many chunks a fixed shape has. */
uint64_t schema_chunk_count(const struct schema *schema);
/* The most rows that the dataset can ever have. */
uint64_t schema_row_limit(const struct schema *schema);
/* The numbers of the tiles that hold `rows`, and the rows of a tile. */
struct range schema_tiles(const struct schema *schema, struct range rows);
struct range schema_tile_rows(const struct schema *schema, uint64_t tile);
/* The filter mask of a tile that skipped every filter. */
uint16_t schema_plain_mask(const struct schema *schema);
/* Sets `size` bytes, a whole number of elements, to the fill value. */
void schema_fill(const struct schema *schema, void *bytes, size_t size);

#endif
