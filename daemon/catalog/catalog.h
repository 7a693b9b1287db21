/* The catalog is the state of a store: what replaying its manifest gives. It is plain data, with no
 * I/O and no locks, and one thread at a time owns it.
 *
 * It names groups and datasets. A dataset has a slot for each of its chunks, which says what rows
 * the chunk has, and a table of the tiles in which those rows lie. A chunk is missing, committed,
 * or shelved by a rollback until `undo` or `trim`. A tile lives for as long as a committed or
 * shelved chunk has a row in it. Its blocks then go to `released`, and the store decides when they
 * may be written again (I1).
 *
 * A store changes its catalog only through catalog_apply in record.h. The functions here that
 * change one are the steps of that, and serve whoever builds a catalog from nothing. They assert
 * what catalog_apply has checked. */
#ifndef CATALOG_CATALOG_H
#define CATALOG_CATALOG_H

#include "base/map.h"
#include "daemon/catalog/coverage.h"
#include "daemon/catalog/dataset.h"
#include "daemon/catalog/serials.h"

#define TOTAL_UNKNOWN UINT64_MAX

/* What the datasets with chunks say of the run. It follows each change, so that no commit has to
 * look at every dataset. */
struct run {
    size_t datasets;
    const struct dataset *first_fixed; /* that with the lowest id of those that cannot grow */
    struct coverage committed;         /* over their `chunks` */
    struct coverage protected;         /* over their `once_complete` */
    struct datasets with_remnants;
};

struct catalog {
    uint64_t store_id;
    uint64_t commit; /* the number of the last change */
    uint64_t epoch;
    uint64_t declared_total; /* or TOTAL_UNKNOWN */
    char *fingerprint;       /* canonical JSON, or NULL */
    uint32_t shelves;        /* how many rollbacks `undo` can take back */
    uint32_t next_id;
    uint64_t foreign_end;     /* of what another program wrote: see store/foreign.h */
    struct datasets datasets; /* by rising id */
    struct map datasets_by_name;
    json_t *groups;  /* path -> attributes, parents first; "" is the root */
    json_t *members; /* the path of a group -> an object with the paths directly in it as keys */
    struct run run;
    struct serials *serials;
    json_t *origin;          /* what `adopt --undo` and store/foreign.h need, or NULL */
    uint64_t last_release;   /* the last commit that let go of space */
    struct ranges released;  /* that space, until the catalog's owner takes it */
    struct ranges releasing; /* within a change: what it has gathered for `released` */
};

struct catalog *catalog_new(uint64_t store_id);
void catalog_free(struct catalog *catalog);

/* NULL if there is none. */
struct dataset *catalog_dataset(const struct catalog *catalog, uint64_t id);
struct dataset *catalog_find(const struct catalog *catalog, const char *name);
struct dataset *catalog_spans_of(const struct catalog *catalog, const struct dataset *ragged);
/* Where one of its datasets stands in `datasets`. */
size_t catalog_position(const struct catalog *catalog, const struct dataset *dataset);
/* Whether the two are one dataset, or a ragged one and its spans. */
bool catalog_belong_together(const struct catalog *catalog, const struct dataset *a,
                             const struct dataset *b);
/* The attributes of a group or dataset, for the caller to read or change. */
json_t *catalog_attrs(const struct catalog *catalog, const char *path);
/* Appends what lies at or under `path`: datasets by rising id, and to a JSON list the paths of
 * groups, parents first and without the root. */
void catalog_list(const struct catalog *catalog, const char *path, struct datasets *datasets,
                  json_t *groups);

/* Fails if something has that name, or a dataset stands where it needs a group. */
int catalog_check_name(const struct catalog *catalog, const char *name, struct error *err);
/* Both add the parent groups. catalog_add takes over the reference to `schema`, and needs an id
 * above those of all datasets, such as `next_id`. */
struct dataset *catalog_add(struct catalog *catalog, uint32_t id, struct schema *schema);
void catalog_add_group(struct catalog *catalog, const char *path);
/* Deletes whatever lies at or under `path`. The root itself stays, without its attributes. */
void catalog_delete(struct catalog *catalog, const char *path);

/* Gives a dataset a schema that differs only in the size of axis 0. */
void catalog_reshape(struct catalog *catalog, struct dataset *dataset, struct schema *schema);

/* Set a chunk's slot, then its tiles. What they replace is released. */
void catalog_set_slot(struct catalog *catalog, struct dataset *dataset, uint64_t chunk,
                      struct slot slot);
void catalog_set_tile(struct catalog *catalog, struct dataset *dataset, uint64_t number,
                      struct tile tile);
/* Add remnant rows, which no slot may have, before their tiles; `shelved` are among them. And
 * remove those within `rows`, which may be one of the dataset's own sets. */
void catalog_add_remnants(struct catalog *catalog, struct dataset *dataset,
                          const struct ranges *rows, const struct ranges *shelved);
void catalog_drop_remnants(struct catalog *catalog, struct dataset *dataset,
                           const struct ranges *rows);
/* Remove chunks, shelved ones and remnants too, from every dataset that has chunks, or from one. */
void catalog_drop(struct catalog *catalog, const struct ranges *chunks);
void catalog_drop_from(struct catalog *catalog, struct dataset *dataset,
                       const struct ranges *chunks);
/* Releases all tiles of datasets that are about to be destroyed, and takes their chunks out of the
 * run. */
void catalog_abandon(struct catalog *catalog, const struct datasets *datasets);
/* Adds to the dataset's `once_complete`. */
void catalog_protect(struct catalog *catalog, struct dataset *dataset, const struct ranges *chunks);
/* Shelves the chunks from `first` on, in the scope of the next shelf; takes the latest shelf back;
 * and empties all shelves. */
void catalog_rollback(struct catalog *catalog, uint64_t first);
void catalog_undo(struct catalog *catalog);
void catalog_forget(struct catalog *catalog);

/* The declared total, or that of the fixed shapes, or TOTAL_UNKNOWN. */
uint64_t catalog_total(const struct catalog *catalog);
/* One more than the highest chunk that any dataset has, if only as a remnant. */
uint64_t catalog_chunk_end(const struct catalog *catalog);
/* The same for one dataset. */
uint64_t catalog_chunk_end_of(const struct dataset *dataset);
/* The chunks that the run is known to have: up to the total, or else to the highest. */
struct range catalog_known_chunks(const struct catalog *catalog);
/* The size of a dataset's axis 0, given catalog_total. */
uint64_t catalog_length(const struct dataset *dataset, uint64_t total);
bool catalog_chunk_is_complete(const struct catalog *catalog, uint64_t chunk);

/* The chunks that every dataset has, and those that any has, until the next change. */
const struct paged_ranges *catalog_complete(const struct catalog *catalog);
const struct paged_ranges *catalog_started(const struct catalog *catalog);

/* Each of these returns a new set: the known chunks that are not complete, and the blocks of the
 * file that tiles occupy. */
struct ranges catalog_missing_chunks(const struct catalog *catalog);
struct ranges catalog_used_space(const struct catalog *catalog);
/* The chunks that are complete, or that `undo` could make so, as a new set. */
struct ranges catalog_restorable_chunks(const struct catalog *catalog);

/* Appends the datasets that the rollback of a shelf concerns. */
void catalog_scope(const struct catalog *catalog, uint32_t shelf, struct datasets *scope);
/* Appends the datasets whose remnants are hidden, and by no rollback but the latest. */
void catalog_last_hidden(const struct catalog *catalog, struct datasets *found);
/* The remnant rows that the run or the dataset has become too short for, as a new set. */
struct ranges catalog_remnants_outside(const struct catalog *catalog,
                                       const struct dataset *dataset);
/* Of the chunks on the latest shelf, as new sets: those that catalog_undo would bring back, and
 * those that it would give up although nothing has taken their place, remnants included. `misfits`
 * may be NULL. */
void catalog_plan_undo(const struct catalog *catalog, struct ranges *restored,
                       struct ranges *misfits);

/* Aborts unless the whole catalog is consistent. It is slow, and meant for tests. */
void catalog_audit(const struct catalog *catalog);

#endif
