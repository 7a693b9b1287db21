/* A record is one typed change, and one operation of a manifest line: see docs/format.md.
 *
 * A live commit and a replay change the catalog in the same way, by giving records to
 * catalog_apply. The commit also encodes them, and the replay decodes them, both from the one table
 * in record.c. So a catalog that is replayed cannot differ from the one that was served. */
#ifndef CATALOG_RECORD_H
#define CATALOG_RECORD_H

#include "daemon/catalog/catalog.h"

#define SUPERBLOCK_SIZE 48

/* A header in the file. */
struct header {
    struct range blocks; /* copies of incomplete tiles, then the HDF5 metadata */
    uint64_t hash;       /* of those */
    uint64_t end;        /* the superblock's end address */
    uint64_t commit;     /* the last that it shows */
    uint8_t superblock[SUPERBLOCK_SIZE];
};

/* Each kind is followed by the members of struct record that it uses. */
enum record_kind {
    RECORD_CHUNK,    /* dataset, number, slot */
    RECORD_RESULT,   /* answer */
    RECORD_TILE,     /* dataset, number, tile */
    RECORD_DEFINE,   /* dataset, schema */
    RECORD_RESHAPE,  /* dataset, number: the size of axis 0, or NO_NUMBER to let it grow */
    RECORD_GROUP,    /* path */
    RECORD_DELETE,   /* path */
    RECORD_ATTR,     /* path, text: its name, value: JSON's null deletes it */
    RECORD_DROP,     /* dataset: or ALL_DATASETS, ranges: chunks */
    RECORD_PROTECT,  /* dataset, ranges: chunks */
    RECORD_REMNANTS, /* dataset, ranges: rows, shelved */
    RECORD_SEAL,     /* dataset, seal: numbers of shared tiles, and the tidy ones among them */
    RECORD_SCOPE,    /* dataset, ranges: shelves; that of a rollback is named before it */
    RECORD_ROLLBACK, /* number: the first chunk */
    RECORD_UNDO,
    RECORD_FORGET,
    RECORD_REJECTION, /* answer */
    RECORD_LEFT,      /* number: a client */
    RECORD_ORIGIN,    /* value */

    /* Each of these sets the catalog's member of that name. */
    RECORD_TOTAL,       /* number, or NO_NUMBER */
    RECORD_FINGERPRINT, /* text, or NULL */
    RECORD_EPOCH,       /* number, as in the rest */
    RECORD_SHELVES,
    RECORD_NEXT_ID,
    RECORD_FOREIGN_END,
    RECORD_LAST_RELEASE,

    /* These tell the history of the file, and leave the catalog as it is. */
    RECORD_HEADER, /* header: which is about to go live */
    RECORD_OPEN,   /* file.mode, file.inode: a daemon's first write */
    RECORD_STOP,   /* file.size, file.modified: its clean stop */
    RECORD_FREE,   /* ranges: bytes that no reader can reach, at that stop */
    RECORD_CUT,    /* the file was cut short while it was served */
    RECORD_CARRY,  /* carry: bytes that the file may lack, until a RECORD_SYNCED */
    RECORD_SYNCED, /* the file durably has all that was carried */

    RECORD_KINDS,
};

#define NO_NUMBER TOTAL_UNKNOWN
#define ALL_DATASETS 0

/* A record only borrows what it points to. */
struct record {
    enum record_kind kind;
    uint32_t dataset; /* an id */
    uint64_t number;
    union {
        struct slot slot;
        struct tile tile;
        struct schema *schema;
        struct header header;
        struct {
            const char *path, *text;
            json_t *value;
        };
        struct {
            struct ranges ranges, shelved;
        };
        struct {
            struct ranges tiles, tidy;
        } seal;
        struct {
            struct range place;
            struct buffer pattern; /* is repeated until it fills the place */
        } carry;
        struct {
            struct serial serial;
            struct result result;
        } answer;
        struct {
            uint64_t mode, inode, size, modified;
        } file;
    };
};

/* No record of a chunk, a tile or a result is longer than the first when it is encoded, and none of
 * the file's history than the second. */
#define RECORD_SIZE_LIMIT 128
#define HISTORY_RECORD_SIZE_LIMIT 256

/* A result, or else a rejection. */
struct record record_of_answer(struct serial serial, struct result result);

/* Appends the operation and a comma to `text`. */
void record_encode(struct buffer *text, const struct record *record);
/* The same for the records of RECORD_CHUNK or RECORD_TILE that packed.h has put into `packed`. */
void record_encode_packed(struct buffer *text, enum record_kind kind, uint32_t dataset,
                          const struct buffer *packed);

/* Gives `visit` each record of an operation, which may be anything at all. It gives none for an
 * optional operation of a later release. Every failure, also of `visit`, is ERROR_CORRUPT. */
typedef int record_visitor(void *context, const struct record *record, struct error *err);
int record_decode(const json_t *operation, record_visitor *visit, void *context, struct error *err);

/* The failure for a record that no daemon would have written. */
static inline int record_malformed(struct error *err)
{
    return error_set(err, ERROR_CORRUPT, "its arguments are malformed");
}

/* A list that has its own copy of all that its records point to. Empty when zeroed. */
struct records {
    struct record *items;
    size_t count, capacity;
};

void records_add(struct records *records, struct record record);
void records_free(struct records *records);

/* apply.c */

/* Checks that the record suits the catalog, and applies it. A failure changes nothing. */
int catalog_apply(struct catalog *catalog, const struct record *record, struct error *err);
/* Decodes an operation, and applies its records. */
int record_apply(struct catalog *catalog, const json_t *operation, struct error *err);
/* Checks what no single record shows: that every chunk has its tiles. */
int record_check(const struct catalog *catalog, struct error *err);

/* drops.c */

/* Adds the record that drops `chunks` from a dataset, if there are any. */
void records_add_drop(struct records *records, uint32_t dataset, const struct ranges *chunks);
/* The same for chunks that are damaged in one dataset. They go from the others too, so that they
 * are written again as a whole, but not from those that were finished in an earlier pass. */
void records_add_drop_of_damaged(struct records *records, const struct catalog *catalog,
                                 const struct dataset *damaged, const struct ranges *chunks);
/* Adds the records that protect every chunk which is complete, or which `undo` could make so. A new
 * dataset makes them all incomplete, but must not lay finished values open to a put. */
void records_add_protection(struct records *records, const struct catalog *catalog);

/* dump.c */

/* Gives `emit` the operations that build `catalog` in an empty one, about a MiB at a time, each
 * followed by a comma. Stops when `emit` fails. The store id and commit number are not in them. */
typedef int record_emit(void *context, struct buffer *text, struct error *err);
int record_dump(const struct catalog *catalog, record_emit *emit, void *context, struct error *err);
/* The same for the operations that repeat the tiles which were changed after `commit`. */
int record_dump_tiles_since(const struct catalog *catalog, uint64_t commit, record_emit *emit,
                            void *context, struct error *err);

#endif
