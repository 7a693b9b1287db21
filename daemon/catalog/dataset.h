/* Which chunks a dataset holds, and where its tiles lie. */
#ifndef CATALOG_DATASET_H
#define CATALOG_DATASET_H

#include "base/paged_ranges.h"
#include "daemon/catalog/schema.h"
#include "daemon/catalog/table.h"

enum tile_flag {
    TILE_UNCHECKED = 1, /* an own tile without a hash, until `verify` supplies one */
    TILE_SEALED = 2,    /* I1: a shared tile that may be changed only in a copy */
    TILE_TIDY = 4,      /* I4: a sealed tile that holds fill in every row that is not kept */
};

struct tile {
    uint64_t address; /* never 0 */
    uint64_t hash;    /* of an own tile's stored bytes; shared tiles are checked by chunk */
    uint64_t changed; /* the last commit that wrote to it; the catalog sets this */
    uint32_t size;    /* stored bytes */
    uint16_t mask;    /* bit n: filter n was skipped */
    uint16_t flags;
};

enum slot_flag {
    SLOT_USED = 1,
    SLOT_UNCHECKED = 2, /* the digest is not known */
};

/* One chunk of one dataset. */
struct slot {
    uint32_t flags; /* the catalog sets SLOT_USED */
    uint32_t shelf; /* 0 while it is committed, or which rollback put it aside for `undo` */
    uint64_t start, rows;
    /* Shared tiles: the hash of its bytes, column after column. Own tiles: the hash of the
     * little-endian hashes of its plain tiles. */
    uint64_t digest;
};

struct dataset {
    uint32_t id;
    struct schema *schema;
    json_t *attrs;                 /* name -> value */
    struct table slots;            /* by chunk */
    struct table tiles;            /* by tile number */
    struct paged_ranges chunks;    /* the committed ones */
    struct paged_ranges live_rows; /* the rows of those */
    struct paged_ranges kept_rows; /* and of the shelved ones: a tile lives while it has any */
    /* Chunks that were complete, and stay protected although another dataset is declared. A number
     * lingers here after its chunk has gone, until the chunk is written anew. */
    struct paged_ranges once_complete;
    /* Rows of missing chunks in which an adopted file held something. They count among the live and
     * the kept rows until their chunk is committed, and need not have all their tiles. In a ragged
     * dataset they belong to no chunk, and stay. */
    struct ranges remnant_rows;
    /* Those of them that a rollback hides, until every rollback of the dataset has been taken back.
     */
    struct ranges shelved_remnant_rows;
    /* The shelves of the rollbacks that named it. One that named no dataset concerns them all. */
    struct ranges scope;
    uint64_t highest_start; /* of any slot that it has or had */
    uint64_t stored_bytes;  /* in its tiles */
    struct {
        uint64_t bytes, commits, rejections;
        double commit_seconds;
    } counted; /* since the daemon started */
};

struct datasets {
    struct dataset **items;
    size_t count, capacity;
};

/* Takes over the caller's reference to `schema`. */
struct dataset *dataset_new(uint32_t id, struct schema *schema);
void dataset_destroy(struct dataset *dataset);

static inline struct range slot_rows(const struct slot *slot)
{
    return (struct range){slot->start, slot->start + slot->rows};
}

/* Its stored bytes in the file. */
static inline struct range tile_extent(const struct tile *tile)
{
    return (struct range){tile->address, tile->address + tile->size};
}

static inline struct range tile_blocks(const struct tile *tile)
{
    return range_blocks(tile_extent(tile));
}

static inline bool dataset_has_chunks(const struct dataset *dataset)
{
    return dataset->schema->layout != LAYOUT_WHOLE;
}

/* NULL unless the chunk is committed. */
const struct slot *dataset_chunk(const struct dataset *dataset, uint64_t chunk);
/* Fails unless a chunk of `rows` suits the dataset's shape and the chunks that it has. */
int dataset_check_rows(const struct dataset *dataset, uint64_t chunk, uint64_t rows,
                       struct error *err);
/* The slot, without a digest, that such a chunk gets. */
struct slot dataset_place(const struct dataset *dataset, uint64_t chunk, uint64_t rows);
/* Whether a rollback hides any of `rows`. */
bool dataset_shelves_any(const struct dataset *dataset, struct range rows);
/* The chunks with rows in `rows`, shelved ones too, as a new set. */
struct ranges dataset_chunks_in(const struct dataset *dataset, const struct ranges *rows);
/* The chunks with remnants in `rows`, as a new set. */
struct ranges dataset_remnants_in(const struct dataset *dataset, const struct ranges *rows);
/* A copy with only the slots of `chunks` and their tiles, for another thread to read. */
struct dataset *dataset_excerpt(const struct dataset *dataset, struct range chunks);

#endif
