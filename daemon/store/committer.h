/* The committer owns the catalog and the manifest, and makes changes durable. It is the commit
 * thread's, unless a function says otherwise.
 *
 * Changes gather in a *group*, which shares its syncs and one line of the manifest. A
 * change first makes sure of its room, and may still be rejected. Then its records go to the
 * catalog and into the group, and only the disk can fail it. So the catalog runs ahead of the disk
 * until committer_sync has returned, and nobody may be told anything of it before then (I2). If
 * that sync fails the catalog cannot be taken back, which is one reason why the store fails for
 * good (I6).
 *
 * A small group needs only the manifest's sync, since its line carries its bytes: see carrier.h. */
#ifndef STORE_COMMITTER_H
#define STORE_COMMITTER_H

#include "base/histogram.h"
#include "daemon/store/block_cache.h"
#include "daemon/store/failure.h"
#include "daemon/store/room.h"

struct history;
struct manifest;

/* What the parts of an open store have in common. None of these pointers ever changes. */
struct resources {
    struct file *data;
    struct room *room;
    struct work_queue *queue;
    struct pool *pool;
    struct failure *failure;
    struct waker *waker;
    void (*log)(const char *path, struct error *err); /* from the options */
};

enum urgency {
    ORDINARY,
    URGENT, /* it frees space, publishes or stops, so it may use the margin of a full disk */
};

struct committer_counts {
    uint64_t bytes, groups;
    uint64_t copied; /* bytes of tiles that had to move because a header shows their gaps */
    struct histogram sync_seconds;
};

/* Takes over the history's catalog. */
struct committer *committer_new(const struct resources *resources, struct manifest *manifest,
                                struct history *history, uint64_t compaction_floor);
void committer_free(struct committer *committer);

/* These two are for any thread. */
const struct resources *committer_resources(const struct committer *committer);
bool committer_is_writing(const struct committer *committer);

const struct catalog *committer_catalog(const struct committer *committer);
struct block_cache *committer_blocks(struct committer *committer);
/* A store of an earlier format version keeps that until a chunk is put into it, or it gets a record
 * that the version lacks. */
bool committer_has_new_format(const struct committer *committer);
const struct committer_counts *committer_counts(const struct committer *committer);

/* Records that the file is being written, once, and gives it the bytes that a crash has left in the
 * manifest. That must come before any other write to it. */
int committer_begin_writing(struct committer *committer, struct error *err);
/* Makes sure that `size` more bytes of records, and a result, can join the group. */
int committer_prepare(struct committer *committer, uint64_t size, enum urgency urgency,
                      struct error *err);
/* The same, for records that may be left out. */
bool committer_try_prepare(struct committer *committer, uint64_t size);
/* Has committer_prepare allow for so many more results, until it is told otherwise. */
void committer_expect_results(struct committer *committer, size_t count);
/* Fails unless the disk can take `size` more bytes of shared tiles with the group. */
int committer_prepare_tiles(struct committer *committer, uint64_t size, struct error *err);

/* A commit, once it is prepared, is the records between these two. */
void committer_begin_commit(struct committer *committer);
void committer_end_commit(struct committer *committer);
/* Applies a record that is known to suit the catalog, and adds it to the group. */
void committer_add(struct committer *committer, struct record record);
/* All of those steps, for a list of records. `more` bytes of records will follow in that commit. */
int committer_change(struct committer *committer, const struct records *records, uint64_t more,
                     enum urgency urgency, struct error *err);
/* How many records the group has. */
size_t committer_group_size(const struct committer *committer);

/* I2: has the group sync the data file, whose bytes its records name. */
void committer_sync_data_first(struct committer *committer);
/* I2 for bytes in the block cache: the group carries them, or else syncs the data file. `pattern`
 * is repeated until it fills the place. */
void committer_carry(struct committer *committer, struct range place, const char *pattern,
                     size_t size);
/* Between groups: lets other threads find every commit in the file, or fails the store. */
int committer_write_tiles(struct committer *committer, struct error *err);
/* For the counts, and for committer_has_new_format. */
void committer_note_put(struct committer *committer, uint64_t bytes);
void committer_count_copy(struct committer *committer, uint64_t bytes);

/* A shared tile is *new* until a durable record names it. I1 does not yet hold for its bytes. It is
 * *clean*, with fill in all its gaps, until it loses a row or is retired. */
void committer_note_new_tile(struct committer *committer, const struct tile *tile);
bool committer_tile_is_new(const struct committer *committer, const struct tile *tile);
bool committer_tile_is_clean(const struct committer *committer, const struct tile *tile);
/* Makes sure of the disk for filling a tile where it lies. */
int committer_prepare_filling(struct committer *committer, const struct tile *tile,
                              struct error *err);
/* Says that the tile will not be filled further where it lies. */
void committer_retire_tile(struct committer *committer, const struct tile *tile);

/* Makes the group durable and begins the next, or fails the store. */
int committer_sync(struct committer *committer, struct error *err);
/* I6: fails the store if a file was deleted, replaced or cut, or the manifest changed. */
int committer_check_files(struct committer *committer, struct error *err);
/* Between groups: rewrites the manifest if it has outgrown its catalog. */
void committer_compact(struct committer *committer, const struct header *live);
/* The same, if much of it is carried bytes. For a stop. */
void committer_shed_carried(struct committer *committer, const struct header *live);
/* The last group: gives the file its permissions back, and records the clean stop. */
int committer_stop(struct committer *committer, struct error *err);

/* Aborts unless the catalog is consistent. */
void committer_audit(const struct committer *committer);

#endif
